#pragma once

#include <optional>
#include <string>
#include <vector>

#include "convert/weight_slot.h"
#include "quant/tuning.h"

namespace planish {

struct Recipe {
  enum class Rounding : uint8_t { nearest, gptq };
  /// How each input channel's size is shared between the activations and the weights.
  enum class Scaling : uint8_t { none, balanced, awq, smoothquant };
  /// Hadamard's. At run time it reaches every product, and can follow a scaling; see FoldedRotations for the other.
  enum class Rotation : uint8_t { none, folded, at_run_time };

  /// What a budget may choose from.
  enum class Kinds : uint8_t {
    wide_integers,  ///< int4 and up
    integers,
    any,  ///< codebooks too
    vptq,
  };

  /// One encoding for all weights, or the nearest that a slot allows. If absent, each gets what a budget allows.
  std::optional<Encoding> weights;
  Kinds kinds = Kinds::wide_integers;
  /// For a format that holds a family's weights and no graph: those that may be rounded, and to what. The result then
  /// has no other nodes than the source but Encode, so channels are scaled only where that can be folded.
  std::optional<std::vector<WeightSlot>> slots;
  /// Whether int8 weights that are multiplied take the faster and coarser Encoding::byte_weights().
  bool prefers_bytes = false;
  Encoding activations;
  /// Whether the scales of activations come from the calibration data, rather than from each run.
  bool fixes_ranges = false;
  Rounding rounding = Rounding::gptq;
  /// Whether each weight makes up for the errors of those before it; see Correction.
  bool corrects_drift = false;
  /// Whether a convolution that saw no data is rounded for assumed_patch_hessian(), so that its errors cancel.
  bool assumes_patches = false;
  /// Keeps to what ONNX's runtimes run well: stored ranges of activations are symmetric.
  bool is_for_onnx = false;
  Scaling scaling = Scaling::balanced;
  Rotation rotation = Rotation::at_run_time;
  /// Weights whose names hold one of these shell patterns stay as they are.
  std::vector<std::string> exclude;
  /// How many blocks have their effect on the output measured, rather than interpolated.
  int64_t probed_blocks = 64;
  /// Of the search for overlapping codes.
  int beam = 32;
  std::optional<TuningSettings> tuning;

  bool rounds_to_codes() const { return !weights || weights->is_packed(); }
};

}  // namespace planish
