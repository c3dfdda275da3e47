#pragma once

#include <algorithm>

#include "compiler/backend.h"

// What every back end needs to choose and make its kernels.

namespace planish {

/// Whether a node's types already show that its operands fit each other.
enum class Shapes : uint8_t { proved, to_check };

/// For a node whose operands broadcast to its result.
inline Shapes broadcast_shapes(const Node& node) {
  const Shape& shape = node.outputs[0]->shape();
  const auto fits = [](const Dim& dim, const Dim& result) { return dim == result || dim == 1; };
  for (const Value* input : node.inputs)
    if (!std::equal(input->shape().rbegin(), input->shape().rend(), shape.rbegin(), fits)) return Shapes::to_check;
  return Shapes::proved;
}

/// A kernel that is one function of its call, under its operator's name.
template <class Body>
std::unique_ptr<Kernel> kernel_from(const Node& node, Shapes shapes, Body body) {
  struct FunctionKernel final : Kernel {
    FunctionKernel(std::string_view name, Shapes proof, Body from) : op(name), shapes(proof), body(std::move(from)) {}
    std::string name() const override { return std::string(op); }
    bool needs_shapes_checked() const override { return shapes == Shapes::to_check; }
    void run(const KernelCall& call) const override { body(call); }

    std::string_view op;
    Shapes shapes;
    Body body;
  };
  return std::make_unique<FunctionKernel>(node.op.name(), shapes, std::move(body));
}

/// Whether no operand is an encoded constant.
inline bool takes_plain(const Node& node) {
  return std::ranges::all_of(
      node.inputs, [](const Value* input) { return !input || !input->constant || input->type.encoding.is_plain(); });
}

inline bool takes_plain_f32(const Node& node) {
  return takes_plain(node) &&
         std::ranges::all_of(node.inputs, [](const Value* input) { return !input || input->type.dtype == DType::f32; });
}

}  // namespace planish
