#include "convert/onnx/export/fixed_products.h"

#include <cmath>

#include "compiler/filters.h"
#include "compiler/fixed_grids.h"
#include "compiler/simplify.h"
#include "ir/rewrite.h"
#include "ops/convolution.h"
#include "ops/layers.h"

namespace planish::onnx {
namespace {

// As it is, if it does not fit 32 bits or is no whole number of units.
Value* bias_in_integers(Graph& graph, Value* bias, const std::vector<float>& units) {
  if (!bias || !bias->constant || units.empty()) return bias;
  const Tensor numbers = bias->constant->decoded();
  std::vector<int32_t> steps;
  for (const float unit : units) {
    const double step = double{numbers.values<float>()[steps.size()]} / unit;
    const bool is_whole = std::abs(step) < INT32_MAX && std::abs(step - std::round(step)) <= 1e-6 * std::abs(step);
    if (!is_whole) return bias;
    steps.push_back(static_cast<int32_t>(std::lround(step)));
  }
  const Index shape{std::ssize(units)};
  return GridConstant{.codes = make_tensor(DType::i32, shape, steps), .scales = make_tensor(DType::f32, shape, units)}
      .add_to(graph, bias->name);
}

GridConstant in_layout_for(const Node& product, GridConstant matrix) {
  const Conv* conv = product.op.as<Conv>();
  if (!conv && product.inputs[0]->type.rank() == 2) return matrix;  // for a Gemm
  for (Tensor* part : {&matrix.codes, &matrix.scales, &matrix.zero_points})
    if (part->shape().size() == 2)
      *part = conv ? filter_of_matrix(*part, conv->window.kernel) : transposed_matrix(*part);
  if (!conv) matrix.decode.axis = 1 - matrix.decode.axis;
  return matrix;
}

Values spelled_product(Graph& graph, const Node& node, bool has_nibbles) {
  if (!has_weight_and_bias(node) || !grid_of_activation(*node.inputs[0])) return {};
  const Term x{&graph, node.inputs[0]};
  Value* weight = node.inputs[1];
  const std::optional<Grid> grid = weight->constant ? Grid::of(*weight->constant, period_of(*weight)) : std::nullopt;
  Value* bias = bias_in_integers(graph, node.inputs[2], sum_scales(node));
  if (!grid) return bias == node.inputs[2] ? Values{} : graph.add_node(node.op, {x.value, weight, bias});
  weight = in_layout_for(node, grid->spelled(weight->constant->decoded(), has_nibbles)).add_to(graph, weight->name);
  if (node.op.as<Conv>() || x.rank() == 2) return graph.add_node(node.op, {x.value, weight, bias});
  const Term product = x.apply(MatMul{}, x.with(weight));
  return {(bias ? product + x.with(bias) : product).value};
}

Values joined_bounds(const Match& match) {
  const auto is_bound = [&](const char* label) { return match[label]->type.rank() == 0 && scalar_in(match[label]); };
  if (!is_bound("lowest") || !is_bound("highest")) return {};
  return match.graph->add_node(Clip{}, {match["x"], match["lowest"], match["highest"]});
}

}  // namespace

void spell_fixed_products(Graph& graph, bool has_nibbles) {
  if (std::ranges::none_of(graph.nodes(),
                           [](const Node& node) { return grid_of_activation(*node.outputs[0]).has_value(); }))
    return;
  rewrite_nodes(graph, [&](const Node& node) { return spelled_product(graph, node, has_nibbles); });
  const Pattern raised{"raised", "Max", {any_value("x"), any_value("lowest")}};
  rewrite(graph, {{{"root", "Min", {raised, any_value("highest")}}, joined_bounds}});
}

}  // namespace planish::onnx
