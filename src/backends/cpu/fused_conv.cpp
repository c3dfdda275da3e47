#include "backends/cpu/fused_conv.h"

#include "backends/cpu/plane.h"
#include "backends/cpu/weight_matrix.h"
#include "ir/rewrite.h"
#include "ops/elementwise.h"
#include "ops/quantization.h"

namespace planish::cpu {
namespace {

bool goes_by_image(const Value* operand, const Value& x) {
  if (!operand || product(operand->shape()) == 1) return true;
  return operand->type.rank() == x.type.rank() && product(operand->shape()) == operand->shape()[0];
}

void take_encode_of(Values& operands) {
  const Node* step = operands[FusedConv::kInput]->producer;
  const Value& weight = *operands[FusedConv::kWeight];
  if (!step || !step->op.as<Encode>() || !weight.constant || !PackedWeight::takes_int8(weight.type.encoding)) return;
  Value* scale = step->inputs[Encode::kScale];
  Value* zero_point = step->inputs[Encode::kZeroPoint];
  if (!scale || step->op.as<Encode>()->encoding != Encode::int8_with_given_scale() ||
      !goes_by_image(scale, *step->inputs[0]) || !goes_by_image(zero_point, *step->inputs[0]))
    return;
  operands[FusedConv::kInput] = step->inputs[0];
  operands[FusedConv::kScale] = scale;
  operands[FusedConv::kZeroPoint] = zero_point;
}

void take_channel_scale_of(Values& operands) {
  const Value& x = *operands[FusedConv::kInput];
  if (!x.producer || x.producer->op.name() != Mul::kName || x.users.size() > 1) return;
  Shape by_channel(x.type.rank() - 1, 1);
  by_channel[0] = x.shape()[1];
  if (x.producer->inputs[0]->shape() != x.shape() || x.producer->inputs[1]->shape() != by_channel) return;
  operands[FusedConv::kInput] = x.producer->inputs[0];
  operands[FusedConv::kChannelScale] = x.producer->inputs[1];
}

Values take_rounding(Graph& graph, const Node& node) {
  const Conv* conv = node.op.as<Conv>();
  if (!conv || !multiplies_patches(node)) return {};
  Values operands = node.inputs;
  operands.resize(FusedConv::kZeroPoint + 1);
  take_encode_of(operands);
  take_channel_scale_of(operands);
  return graph.add_node(FusedConv{*conv}, operands);
}

bool has_conv_kernel(const Node& node) { return multiplies_patches(node) || filters_f32_plane(node); }

Values take_conv_activation(const Match& match) {
  const Node& node = match.node("conv");
  FusedConv op = FusedConv::of(node);
  if (!has_conv_kernel(node) || !op.activation.empty()) return {};
  op.activation = match.op<Activation>("root").function;
  return match.graph->add_node(op, node.inputs);
}

Values take_conv_residual(const Match& match) {
  const Node& node = match.node("conv");
  Value* other = match["other"];
  const FusedConv op = FusedConv::of(node);
  Values operands = node.inputs;
  operands.resize(FusedConv::kZeroPoint + 1);
  if (!has_conv_kernel(node) || !op.activation.empty() || std::exchange(operands[FusedConv::kResidual], other) ||
      other == node.outputs[0] || other->type != node.outputs[0]->type)
    return {};
  return match.graph->add_node(op, operands);
}

}  // namespace

bool multiplies_patches(const Node& node) {
  return node.inputs[1]->type.rank() == 2 && node.inputs[0]->type.rank() <= 4 &&
         WeightMatrix::can_hold(*node.inputs[1]);
}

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
  rewrite_nodes(graph, [&](const Node& node) { return take_rounding(graph, node); });
  rewrite(graph, {{op_node<Add>("root", {op_node<Conv>("conv"), any_value("other")}), take_conv_residual},
                  {op_node<Add>("root", {op_node<FusedConv>("conv"), any_value("other")}), take_conv_residual},
                  {op_node<Activation>("root", {op_node<Conv>("conv")}), take_conv_activation},
                  {op_node<Activation>("root", {op_node<FusedConv>("conv")}), take_conv_activation}});
}

}  // namespace planish::cpu
