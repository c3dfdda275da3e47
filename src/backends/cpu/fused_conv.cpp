#include "backends/cpu/fused_conv.h"

#include "backends/cpu/plane.h"
#include "ir/rewrite.h"
#include "ops/elementwise.h"

namespace planish::cpu {
namespace {

Values take_conv_activation(const Match& match) {
  const Node& node = match.node("conv");
  FusedConv op = FusedConv::of(node);
  if (!filters_f32_plane(node) || !op.activation.empty()) return {};
  op.activation = match.op<Activation>("root").function;
  return match.graph->add_node(op, node.inputs);
}

Values take_conv_residual(const Match& match) {
  const Node& node = match.node("conv");
  Value* other = match["other"];
  if (!filters_f32_plane(node) || other == node.outputs[0] || other->type != node.outputs[0]->type) return {};
  return match.graph->add_node(FusedConv::of(node), {node.inputs[0], node.inputs[1], node.inputs[2], other});
}

}  // namespace

FusedConv FusedConv::of(const Node& node) {
  return node.op.as<Conv>() ? FusedConv{*node.op.as<Conv>()} : *node.op.as<FusedConv>();
}

TensorType FusedConv::infer(OperandTypes in) const {
  TensorType result = conv.infer(in.first(kResidual));
  for (int64_t axis = 0; in[kResidual] && axis < result.rank(); ++axis)
    same_length(result.shape[axis], in[kResidual]->shape[axis], "the residual must have the result's shape");
  return result;
}

void fuse_convolutions(Graph& graph) {
  rewrite(graph, {{op_node<Add>("root", {op_node<Conv>("conv"), any_value("other")}), take_conv_residual},
                  {op_node<Activation>("root", {op_node<Conv>("conv")}), take_conv_activation},
                  {op_node<Activation>("root", {op_node<FusedConv>("conv")}), take_conv_activation}});
}

}  // namespace planish::cpu
