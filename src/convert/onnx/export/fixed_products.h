#pragma once

#include "ir/graph.h"

namespace planish::onnx {

/// (x, lowest, highest), which runtimes fuse where they would not fuse a Max and a Min.
struct Clip {
  static constexpr std::string_view kName = "onnx.Clip";
  static constexpr OpTraits kTraits{.required = 3};

  TensorType infer(OperandTypes in) const { return {in[0]->dtype, in[0]->shape}; }
};

/// Gives the products behind fixed grids the QDQ form that runtimes turn into integer kernels: weights and biases as
/// Decode nodes, in ONNX's layouts.
void spell_fixed_products(Graph& graph, bool has_nibbles);

}  // namespace planish::onnx
