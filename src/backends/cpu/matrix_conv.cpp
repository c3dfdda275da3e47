#include "backends/cpu/matrix_conv.h"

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
  const Node* step = operands[MatrixConv::kInput]->producer;
  const Value& weight = *operands[MatrixConv::kWeight];
  if (!step || !step->op.as<Encode>() || !weight.constant || !weight.type.encoding.is_integer()) return;
  Value* scale = step->inputs[Encode::kScale];
  Value* zero_point = step->inputs[Encode::kZeroPoint];
  if (!scale || step->op.as<Encode>()->encoding != Encode::int8_with_given_scale() ||
      !goes_by_image(scale, *step->inputs[0]) || !goes_by_image(zero_point, *step->inputs[0]))
    return;
  operands[MatrixConv::kInput] = step->inputs[0];
  operands[MatrixConv::kScale] = scale;
  operands[MatrixConv::kZeroPoint] = zero_point;
}

void take_channel_scale_of(Values& operands) {
  const Value& x = *operands[MatrixConv::kInput];
  if (!x.producer || x.producer->op.name() != Mul::kName || x.users.size() > 1) return;
  Shape by_channel(x.type.rank() - 1, 1);
  by_channel[0] = x.shape()[1];
  if (x.producer->inputs[0]->shape() != x.shape() || x.producer->inputs[1]->shape() != by_channel) return;
  operands[MatrixConv::kInput] = x.producer->inputs[0];
  operands[MatrixConv::kChannelScale] = x.producer->inputs[1];
}

Values as_matrix_conv(Graph& graph, const Node& node) {
  const Conv* conv = node.op.as<Conv>();
  if (!conv || node.inputs[1]->type.rank() != 2 || node.inputs[0]->type.rank() > 4 ||
      !WeightMatrix::can_hold(*node.inputs[1]))
    return {};
  Values operands = node.inputs;
  operands.resize(MatrixConv::kResidual + 1);
  take_encode_of(operands);
  take_channel_scale_of(operands);
  return graph.add_node(MatrixConv{conv->window}, operands);
}

Values add_after_matrix_conv(const Match& match) {
  const Node& conv = match.node("conv");
  Values operands = conv.inputs;
  Value* other = match["other"];
  if (match.op<MatrixConv>("conv").relu || operands[MatrixConv::kResidual] || other == conv.outputs[0] ||
      other->constant || other->shape() != conv.outputs[0]->shape())
    return {};
  operands[MatrixConv::kResidual] = other;
  return match.graph->add_node(conv.op, operands);
}

Values relu_after_matrix_conv(const Match& match) {
  if (match.op<Activation>("step").kind() != ActivationKind::relu) return {};
  return match.graph->add_node(MatrixConv{match.op<MatrixConv>("conv").window, 1}, match.node("conv").inputs);
}

}  // namespace

void fuse_matrix_convs(Graph& graph) {
  rewrite_nodes(graph, [&](const Node& node) { return as_matrix_conv(graph, node); });
  const Pattern conv = op_node<MatrixConv>("conv");
  rewrite(graph, {{op_node<Add>("root", {conv, any_value("other")}), add_after_matrix_conv},
                  {op_node<Activation>("step", {conv}), relu_after_matrix_conv}});
}

}  // namespace planish::cpu
