#pragma once

#include "ir/op.h"

// Operators that read a tensor between its elements. Their settings have ONNX's names and meanings.

namespace planish {

/// What one element of an axis adds to a result.
struct Share {
  int64_t index;
  double weight;
};

/// What each place along an axis of a result is mixed from.
using Mixtures = std::vector<std::vector<Share>>;

/// `length` is that of the operand's axis.
bool leaves_axis_unchanged(const Mixtures& mixtures, int64_t length);

/// (x, optional region, optional scales, optional i64 sizes), with one of the last two. The lists follow `axes`.
struct Resize {
  static constexpr std::string_view kName = "Resize";
  static constexpr OpTraits kTraits{.optional = 3, .shape_reads_elements = true};
  enum Operand { kRegion = 1, kScales, kSizes };
  std::vector<int64_t> axes;
  std::string mode = "nearest";
  std::string coordinates = "half_pixel";
  /// Also "by_direction": up when shrinking and down otherwise, as before opset 11.
  std::string rounding = "round_prefer_floor";
  std::string aspect = "stretch";
  int64_t antialias = 0;
  int64_t exclude_outside = 0;
  float cubic_a = -0.75F;
  float extrapolation = 0;

  void fields(auto visit) {
    visit("axes", axes);
    visit("mode", mode);
    visit("coordinates", coordinates);
    visit("rounding", rounding);
    visit("aspect", aspect);
    visit("antialias", antialias);
    visit("exclude_outside", exclude_outside);
    visit("cubic_a", cubic_a);
    visit("extrapolation", extrapolation);
  }
  TensorType infer(OperandTypes in) const;
  void evaluate(Views in, Views out) const;
  /// For `outputs` places along `axes[index]`. One outside the region has no shares.
  Mixtures mixtures(Views in, size_t index, int64_t outputs) const;
};

/// (x [batch, channels, spatial...], grid [batch, places..., a coordinate from -1 to 1 for each axis, the last first])
struct GridSample {
  static constexpr std::string_view kName = "GridSample";
  static constexpr OpTraits kTraits{.required = 2};
  std::string mode = "linear";
  std::string padding = "zeros";
  int64_t align_corners = 0;

  void fields(auto visit) {
    visit("mode", mode);
    visit("padding", padding);
    visit("align_corners", align_corners);
  }
  TensorType infer(OperandTypes in) const;
  void evaluate(Views in, Views out) const;
};

}  // namespace planish
