#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ir/encoding.h"

namespace planish {

/// The integer widths that have kernels.
inline constexpr std::array kWeightBits{4, 5, 6, 8};

struct Recipe {
  enum class Rounding : uint8_t { nearest, gptq };

  /// One encoding for all weights. If absent, each gets the integer width that a budget allows.
  std::optional<Encoding> weights;
  /// Whether int8 weights that are multiplied take the faster and coarser Encoding::byte_weights().
  bool prefers_bytes = false;
  Encoding activations;
  /// Whether the scales of activations come from the calibration data, rather than from each run.
  bool fixes_ranges = false;
  Rounding rounding = Rounding::gptq;
  /// Whether a convolution that saw no data is rounded for assumed_patch_hessian(), so that its errors cancel.
  bool assumes_patches = false;
  /// Keeps to what ONNX's runtimes run well: activations are not rotated, and their stored ranges are symmetric.
  bool is_for_onnx = false;
  bool smooth = true;
  bool rotate = true;
  /// Weights whose names hold one of these shell patterns stay as they are.
  std::vector<std::string> exclude;
  /// How many blocks have their effect on the output measured, rather than interpolated.
  int64_t probed_blocks = 64;

  bool rounds_to_codes() const { return !weights || weights->is_packed(); }
};

}  // namespace planish
