#include "backends/cpu/fused_conv.h"

#include <cmath>

#include "backends/cpu/channels_last.h"
#include "backends/cpu/plane.h"
#include "backends/cpu/weight_matrix.h"
#include "ir/rewrite.h"
#include "ops/elementwise.h"
#include "ops/quantization.h"

namespace planish::cpu {
namespace {

bool has_constant_filter(const Node& node) {
  return filters_f32_plane(node) && node.inputs[1]->constant && node.inputs[1]->constant->size() > 0;
}

bool goes_by_image(const Value* operand, const Value& x) {
  if (!operand || product(operand->shape()) == 1) return true;
  return operand->type.rank() == x.type.rank() && product(operand->shape()) == operand->shape()[0];
}

void take_encode_of(Values& operands) {
  const Node* step = operands[FusedConv::kInput]->producer;
  const Value& weight = *operands[FusedConv::kWeight];
  if (!step || !step->op.as<Encode>() || !WeightMatrix::takes_int8(weight, false)) return;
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
  if (!conv || node.inputs[1]->type.rank() != 2 || !multiplies_patches(node)) return {};
  Values operands = node.inputs;
  operands.resize(FusedConv::kZeroPoint + 1);
  take_encode_of(operands);
  take_channel_scale_of(operands);
  return graph.add_node(FusedConv{*conv}, operands);
}

// Whether the node has a kernel, and nothing has joined it after the residual.
bool is_open(const Node& node, const FusedConv& op) {
  return (op.channels_last || filters_f32_plane(node)) && op.activation.empty() && op.bounds == Bounds{};
}

// For a Min or a Max.
Values take_conv_bound(const Match& match) {
  const Node& node = match.node("conv");
  const Value& bound = *match["bound"];
  FusedConv op = FusedConv::of(node);
  if (!op.channels_last || !bound.constant || bound.constant->size() != 1 ||
      bound.type.rank() > node.outputs[0]->type.rank())
    return {};
  const float number = bound.constant->codes().values<float>()[0];
  if (std::isnan(number) || number < op.bounds.lowest || number > op.bounds.highest) return {};
  (match.node("root").op.name() == "Max" ? op.bounds.lowest : op.bounds.highest) = number;
  return match.graph->add_node(op, node.inputs);
}

Values take_conv_activation(const Match& match) {
  const Node& node = match.node("conv");
  FusedConv op = FusedConv::of(node);
  if (!is_open(node, op)) return {};
  if (const Activation& step = match.op<Activation>("root"); op.channels_last && step.kind() == ActivationKind::relu)
    op.bounds.lowest = 0;
  else
    op.activation = step.function;
  return match.graph->add_node(op, node.inputs);
}

Values take_conv_residual(const Match& match) {
  const Node& node = match.node("conv");
  Value* other = match["other"];
  const FusedConv op = FusedConv::of(node);
  Values operands = node.inputs;
  operands.resize(FusedConv::kZeroPoint + 1);
  if (!is_open(node, op) || std::exchange(operands[FusedConv::kResidual], other) || other == node.outputs[0] ||
      other->type != node.outputs[0]->type)
    return {};
  return match.graph->add_node(op, operands);
}

Values take_channel_filter(const Match& match) {
  const Node& first = match.node("conv");
  const Node& filter = match.node("root");
  const FilteredConv op{FusedConv::of(first), FusedConv::of(filter)};
  if (!op.first.channels_last || op.first.conv.groups > 1 || !op.filter.channels_last || op.filter.conv.groups == 1 ||
      first.outputs[0]->type.rank() != 4 || first.inputs[FusedConv::kResidual] || filter.inputs[FusedConv::kResidual] ||
      suits_winograd(first))
    return {};
  Values operands = first.inputs;
  operands.insert(operands.end(), {filter.inputs[FusedConv::kWeight], filter.inputs[FusedConv::kBias]});
  return match.graph->add_node(op, operands);
}

}  // namespace

bool multiplies_patches(const Node& node) {
  const Value& weight = *node.inputs[1];
  if (weight.type.rank() == 2) return node.inputs[0]->type.rank() <= 4 && WeightMatrix::can_hold(weight);
  return has_constant_filter(node) && FusedConv::of(node).conv.groups == 1;
}

bool filters_channels(const Node& node) {
  const int64_t groups = FusedConv::of(node).conv.groups;
  const Shape& filter = node.inputs[1]->shape();
  return has_constant_filter(node) && groups >= kPanelWidth && filter[0] == groups && filter[1] == 1;
}

FusedConv FusedConv::of(const Node& node) {
  return node.op.as<Conv>() ? FusedConv{*node.op.as<Conv>()} : *node.op.as<FusedConv>();
}

TensorType FusedConv::infer(OperandTypes in) const {
  TensorType x = channels_last ? with_channels_first(*in[kInput]) : *in[kInput];
  if (x.dtype == DType::u8) x.dtype = DType::f32;
  TensorType result = conv.infer(std::array{&std::as_const(x), in[kWeight], in[kBias]});
  if (channels_last) result = with_channels_last(result);
  for (int64_t axis = 0; in[kResidual] && axis < result.rank(); ++axis)
    same_length(result.shape[axis], in[kResidual]->shape[axis], "the residual must have the result's shape");
  return result;
}

TensorType FilteredConv::infer(OperandTypes in) const {
  const TensorType between = first.infer(in);
  return filter.infer(std::array<const TensorType*, FusedConv::kResidual + 1>{&between, in[kFilter], in[kFilterBias]});
}

void fuse_convolutions(Graph& graph) {
  rewrite_nodes(graph, [&](const Node& node) { return take_rounding(graph, node); });
  keep_channels_last(graph);
  const std::vector<Pattern> bounded{op_node<FusedConv>("conv"), any_value("bound")};
  rewrite(graph, {{{"root", "Max", bounded}, take_conv_bound},
                  {{"root", "Min", bounded}, take_conv_bound},
                  {op_node<Add>("root", {op_node<Conv>("conv"), any_value("other")}), take_conv_residual},
                  {op_node<Add>("root", {op_node<FusedConv>("conv"), any_value("other")}), take_conv_residual},
                  {op_node<Activation>("root", {op_node<Conv>("conv")}), take_conv_activation},
                  {op_node<Activation>("root", {op_node<FusedConv>("conv")}), take_conv_activation}});
  rewrite(graph, {{op_node<FusedConv>("root", {op_node<FusedConv>("conv")}), take_channel_filter}});
}

}  // namespace planish::cpu
