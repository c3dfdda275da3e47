#include "compiler/recognize.h"

#include <numbers>

#include "ir/rewrite.h"
#include "ops/builder.h"
#include "ops/layers.h"

namespace planish {
namespace {

std::optional<float> scalar_in(const Value* value) {
  if (!value->type.elements || value->type.dtype != DType::f32 || product(value->shape()) != 1) return std::nullopt;
  return *static_cast<const float*>(value->type.elements);
}

bool is_about(const Value* value, float number) {
  return scalar_in(value) && std::abs(*scalar_in(value) - number) <= 1e-6F * number;
}

const TensorType& result_type(const Match& match) { return match.node("root").outputs[0]->type; }

bool is_row_of(const Value* vector, const TensorType& type) {
  return vector->constant && type.rank() > 0 && vector->shape() == Shape{type.shape.back()} && type.shape.back() != 0;
}

bool is_mean_of_rows(const Node& node) {
  const Reduce& op = *node.op.as<Reduce>();
  const int64_t rank = node.inputs[0]->type.rank();
  return op.function == "Mean" && op.keeps_axes && listed_axes(node.inputs[1]->type, rank) == Index{rank - 1};
}

Pattern layer_norm_pattern() {
  const Pattern x = any_value("x");
  const Pattern centred{"centred", "Sub", {x, op_node<Reduce>("mean", {x})}};
  const Pattern variance = op_node<Reduce>("variance", {{"square", "Pow", {centred, any_value("two")}}});
  const Pattern deviation{"deviation", "Sqrt", {op_node<Add>("raised", {variance, any_value("epsilon")})}};
  const Pattern scaled = op_node<Mul>("scaled", {{"unit", "Div", {centred, deviation}}, any_value("gain")});
  return op_node<Add>("root", {scaled, any_value("bias")});
}

Values make_layer_norm(const Match& match) {
  const TensorType& type = result_type(match);
  const std::optional<float> epsilon = scalar_in(match["epsilon"]);
  if (!epsilon || *epsilon < 0 || !is_about(match["two"], 2) || type != match["x"]->type ||
      !is_row_of(match["gain"], type) || !is_row_of(match["bias"], type) || !is_mean_of_rows(match.node("mean")) ||
      !is_mean_of_rows(match.node("variance")))
    return {};
  return match.graph->add_node(LayerNorm{*epsilon}, {match["x"], match["gain"], match["bias"]});
}

Pattern gelu_pattern() {
  const Pattern x = any_value("x");
  const Pattern step =
      op_node<Add>("step", {{"erf", "Erf", {{"argument", "Div", {x, any_value("root_two")}}}}, any_value("one")});
  return op_node<Mul>("root", {op_node<Mul>("gated", {x, step}), any_value("half")});
}

Values make_gelu(const Match& match) {
  const bool fits = is_about(match["root_two"], std::numbers::sqrt2_v<float>) && is_about(match["one"], 1) &&
                    is_about(match["half"], 0.5F) && result_type(match) == match["x"]->type;
  return fits ? match.graph->add_node(Activation{"gelu"}, {match["x"]}) : Values{};
}

Values take_bias(const Match& match) {
  const Node& linear = match.node("linear");
  if (linear.inputs[2] || !is_row_of(match["bias"], linear.outputs[0]->type)) return {};
  return match.graph->add_node(Linear{}, {linear.inputs[0], linear.inputs[1], match["bias"]});
}

}  // namespace

void recognize_layers(Graph& graph) {
  rewrite(graph, {{layer_norm_pattern(), make_layer_norm},
                  {gelu_pattern(), make_gelu},
                  {op_node<Add>("root", {op_node<Linear>("linear"), any_value("bias")}), take_bias}});
}

}  // namespace planish
