#pragma once

#include "ir/graph.h"
#include "ops/layers.h"

// Layers in the forms that ONNX's runtimes have fast kernels for. They exist only on the way to a file.

namespace planish::onnx {

/// A Linear together with how it takes its input.
struct TypedLinear {
  static constexpr std::string_view kName = "onnx.Linear";
  static constexpr OpTraits kTraits = Linear::kTraits;
  enum class Input : uint8_t {
    halves,          ///< It is f16, as are the bias and the result.
    spanning_bytes,  ///< It is rounded as DynamicQuantizeLinear does.
    grouped_bytes,   ///< It is rounded to int8 by groups, as MatMulNBits does at its accuracy level 4.
  };
  Input input = Input::halves;

  TensorType infer(OperandTypes in) const {
    TensorType result{in[0]->dtype, in[0]->shape};
    result.shape.back() = in[1]->shape[0];
    return result;
  }
};

struct HalfLayerNorm : LayerNorm {
  static constexpr std::string_view kName = "onnx.LayerNorm";

  TensorType infer(OperandTypes in) const { return *in[0]; }
  Values decompose(Graph&, const Values&) const { return {}; }
};

/// Whether MatMulNBits can take it as it is.
inline bool is_in_nibble_blocks(const Value& weight) {
  return weight.constant && weight.type.rank() == 2 && weight.type.encoding == Encoding::weights_in_blocks(4);
}

/// Joins each Linear with the rounding of its input, where ONNX has one operator for both.
void join_rounded_products(Graph& graph, bool may_use_microsoft_operators);

}  // namespace planish::onnx
