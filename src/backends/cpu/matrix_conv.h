#pragma once

#include "ir/graph.h"
#include "ops/convolution.h"

namespace planish::cpu {

/// A Conv whose weight is a matrix, with the work around it. In order: a scale for each channel, rounding to int8, the
/// product, bias, residual, ReLU. Each step but the product is optional.
struct MatrixConv {
  static constexpr std::string_view kName = "cpu.MatrixConv";
  /// The scale and the zero point are Encode's, and have one element or one for each image.
  enum Operand { kInput, kWeight, kBias, kChannelScale, kScale, kZeroPoint, kResidual };
  static constexpr OpTraits kTraits{.required = 2, .optional = 5, .weight = kWeight};
  WindowSpec window;
  int64_t relu = 0;

  void fields(auto visit) {
    window.fields(visit);
    visit("relu", relu);
  }
  TensorType infer(OperandTypes in) const { return Conv{window}.infer(in.first(kChannelScale)); }
};

/// Turns every such Conv over one or two axes into a MatrixConv, and draws its neighbours in.
void fuse_matrix_convs(Graph& graph);

}  // namespace planish::cpu
