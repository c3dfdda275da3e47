#pragma once

#include "ir/op.h"

// Operators with ONNX's meaning that slide a window over [batch, channels, any number of spatial axes].

namespace planish {

/// A window's way along one spatial axis. Output `o` reads the inputs `o * stride - before + k * dilation`.
struct WindowAxis {
  int64_t inputs;
  int64_t outputs;
  int64_t kernel;
  int64_t stride;
  int64_t dilation;
  int64_t before;
  int64_t after;

  int64_t input_at(int64_t output, int64_t tap) const { return output * stride - before + tap * dilation; }
};

struct WindowSpec {
  std::vector<int64_t> kernel;
  std::vector<int64_t> strides;
  std::vector<int64_t> dilations;
  /// Before each axis, and then after each.
  std::vector<int64_t> pads;
  /// NOTSET to use `pads`; or SAME_UPPER or SAME_LOWER.
  std::string auto_pad = "NOTSET";
  int64_t ceil_mode = 0;

  void fields(auto visit) {
    visit("kernel", kernel);
    visit("strides", strides);
    visit("dilations", dilations);
    visit("pads", pads);
    visit("auto_pad", auto_pad);
    visit("ceil_mode", ceil_mode);
  }
  /// Throws unless the lists fit each other and `x`.
  void check(const TensorType& x) const;
  WindowAxis along(size_t axis, int64_t inputs) const;
  /// `x`'s shape with each spatial axis as the window leaves it.
  Shape output_shape(const TensorType& x) const;
};

/// (x, weight [outputs, channels / groups, kernel...], optional bias). With one group the weight may also be a matrix,
/// which may be encoded, whose rows multiply those of Patches.
struct Conv {
  static constexpr std::string_view kName = "Conv";
  static constexpr OpTraits kTraits{.required = 2, .optional = 1, .is_product = true, .weight = 1};
  WindowSpec window;
  int64_t groups = 1;

  void fields(auto visit) {
    window.fields(visit);
    visit("groups", groups);
  }
  TensorType infer(OperandTypes in) const;
  void evaluate(Views in, Views out) const;
  /// Turns a matrix into the usual weight, and otherwise gives nothing.
  Values decompose(Graph& graph, const Values& in) const;
  void gradient(Backward& pass) const;
};

/// What a window sees of f32 images, as [batch, places..., taps * channels], with zeros for the padding.
struct Patches {
  static constexpr std::string_view kName = "Patches";
  static constexpr OpTraits kTraits{};
  WindowSpec window;

  void fields(auto visit) { window.fields(visit); }
  TensorType infer(OperandTypes in) const;
  void evaluate(Views in, Views out) const;
};

/// (x, weight [channels, outputs / groups, kernel...], optional bias)
struct ConvTranspose {
  static constexpr std::string_view kName = "ConvTranspose";
  static constexpr OpTraits kTraits{.required = 2, .optional = 1};
  WindowSpec window;
  int64_t groups = 1;
  std::vector<int64_t> output_padding;
  /// Empty, or the spatial sizes of the result, from which the padding then follows.
  std::vector<int64_t> output_sizes;

  void fields(auto visit) {
    window.fields(visit);
    visit("groups", groups);
    visit("output_padding", output_padding);
    visit("output_sizes", output_sizes);
  }
  /// That of the Conv that this undoes: its `inputs` are this result's length.
  WindowAxis along(size_t axis, int64_t length) const;
  TensorType infer(OperandTypes in) const;
  void evaluate(Views in, Views out) const;
  void gradient(Backward& pass) const;
};

struct Pool {
  static constexpr std::string_view kName = "Pool";
  static constexpr OpTraits kTraits{};
  WindowSpec window;
  /// max, sum, mean, padded_mean (which counts the padding), or argmax (a flat index into x, as i64)
  std::string function = "max";

  void fields(auto visit) {
    window.fields(visit);
    visit("function", function);
  }
  TensorType infer(OperandTypes in) const;
  void evaluate(Views in, Views out) const;
  void gradient(Backward& pass) const;
};

}  // namespace planish
