#include "compiler/fixed_grids.h"

#include <cmath>

#include "compiler/simplify.h"
#include "ops/convolution.h"
#include "ops/layers.h"
#include "ops/quantization.h"

namespace planish {
namespace {

const Node* decode_of_constants(const Value& value) {
  const Node* node = value.producer;
  const auto is_known = [](const Value* operand) { return !operand || operand->type.elements; };
  return node && node->op.as<Decode>() && std::ranges::all_of(node->inputs, is_known) ? node : nullptr;
}

std::vector<float> as_floats(const Value& constant) {
  const Tensor numbers = converted(constant.constant->codes(), DType::f32);
  return {numbers.values<float>().begin(), numbers.values<float>().end()};
}

// Whether each element of its result is one of its first operand, which then lies on the same grid.
bool picks_elements(const Node& node) {
  const Op& op = node.op;
  return op.traits().is_view || op.as<Transpose>() || op.as<Slice>() || op.as<Gather>() || op.as<Expand>() ||
         (op.as<Pool>() && op.as<Pool>()->function == "max");
}

}  // namespace

std::optional<Grid> grid_of_activation(const Value& value) {
  const Encode* encode = value.producer ? value.producer->op.as<Encode>() : nullptr;
  if (!encode || encode->encoding.codes != Encoding::Codes::natural || !value.producer->inputs[Encode::kZeroPoint])
    return std::nullopt;
  const Grid grid{.type = {encode->encoding.bits},
                  .scales = {scalar_in(value.producer->inputs[Encode::kScale]).value_or(NAN)},
                  .zero_points = {scalar_in(value.producer->inputs[Encode::kZeroPoint]).value_or(NAN)}};
  const float zero = grid.zero_points[0];
  const bool is_usable = std::isnormal(grid.scales[0]) && grid.scales[0] > 0 && zero == std::round(zero) && zero >= 0 &&
                         zero <= grid.top_code();
  return is_usable ? std::optional(grid) : std::nullopt;
}

std::optional<Grid> grid_of_decoded(const Value& value) {
  const Node* node = decode_of_constants(value);
  if (!node || node->op.as<Decode>()->block) return std::nullopt;
  const DType dtype = node->inputs[Decode::kCodes]->type.dtype;
  const auto [lowest, highest] = range_of(dtype);
  if (is_float(dtype) || highest - lowest >= 1 << NumberType::kMostBits) return std::nullopt;
  const Value& scale = *node->inputs[Decode::kScale];
  const Value* zero = node->inputs[Decode::kZeroPoint];
  Grid grid{.type = {static_cast<int>(std::bit_width(static_cast<unsigned>(highest - lowest)))},
            .is_symmetric = true,
            .axis = scale.type.rank() ? node->op.as<Decode>()->axis : Grid::kWholeTensor,
            .scales = as_floats(scale),
            .zero_points = zero ? as_floats(*zero) : std::vector<float>(scale.constant->size())};
  for (float& point : grid.zero_points) point -= static_cast<float>(lowest);
  grid.is_symmetric = grid.is_signed();
  return grid;
}

std::optional<Tensor> numbers_of(const Value& value) {
  if (value.constant) return converted(value.constant->decoded(), DType::f32);
  const Node* node = decode_of_constants(value);
  if (!node) return std::nullopt;
  std::vector<TensorView> operands;
  for (const Value* part : node->inputs) operands.push_back(part ? TensorView(part->constant->codes()) : TensorView());
  Tensor numbers(DType::f32, *fixed_shape(value.shape()));
  if (numbers.size() > 0) node->op.evaluate(operands, std::array{TensorView(numbers)});
  return numbers;
}

bool has_weight_and_bias(const Node& node) {
  return node.op.as<Linear>() || node.op.as<Conv>() || node.op.as<ConvTranspose>();
}

bool may_pack(const Value& weight) {
  return weight.type.rank() == 2 && weight.output_places.empty() && weight.type.dtype == DType::f32 &&
         std::ranges::all_of(weight.users, [&](const Node* user) {
           const int place = user->op.traits().weight;
           const Gather* gather = user->op.as<Gather>();
           return place >= 0 && user->inputs[place] == &weight && (!gather || gather->axis == 0);
         });
}

int64_t period_of(const Value& weight) {
  const Conv* conv = weight.users.empty() || weight.type.rank() != 2 ? nullptr : weight.users[0]->op.as<Conv>();
  return conv ? weight.shape()[1].known().value_or(0) / element_count(conv->window.kernel) : 0;
}

std::vector<float> sum_scales(const Node& product) {
  const std::optional<Grid> input =
      has_weight_and_bias(product) ? grid_of_activation(*product.inputs[0]) : std::nullopt;
  if (!input) return {};
  const Value& weight = *product.inputs[1];
  std::optional<Grid> grid = weight.constant ? Grid::of(*weight.constant, period_of(weight)) : grid_of_decoded(weight);
  const Shape& result = product.outputs[0]->shape();
  const int64_t outputs = (product.op.as<Linear>() ? result.back() : result[1]).known().value_or(0);
  if (!grid || grid->block || grid->type.floats) return {};
  if (grid->scales.size() == 1) grid->scales.assign(outputs, float{grid->scales[0]});
  const int64_t output_axis = product.op.as<ConvTranspose>() ? 1 : 0;
  if (std::ssize(grid->scales) != outputs || (grid->axis != output_axis && grid->axis != Grid::kWholeTensor)) return {};
  for (float& scale : grid->scales) scale *= input->scales[0];
  return grid->scales;
}

void carry_grids(Graph& graph) {
  std::map<const Value*, const Node*> encodes;
  for (Node& node : graph.nodes()) {
    Value* result = node.outputs[0];
    if (grid_of_activation(*result)) encodes[result] = &node;
    if (!picks_elements(node) || !encodes.contains(node.inputs[0])) continue;
    const Node& encode = *(encodes[result] = encodes.at(node.inputs[0]));
    const std::vector<Node*> users = result->users;
    if (std::ranges::none_of(users, [](const Node* user) { return has_weight_and_bias(*user); })) continue;
    const Graph::InsertionPoint here(graph, *std::next(node.position));
    Value* again = graph.add(encode.op, {result, encode.inputs[Encode::kScale], encode.inputs[Encode::kZeroPoint]});
    for (Node* user : users)
      graph.set_operand(*user, std::ranges::find(user->inputs, result) - user->inputs.begin(), again);
  }
}

void round_biases(Graph& graph) {
  for (Node& node : graph.nodes()) {
    const Value* bias = has_weight_and_bias(node) ? node.inputs[2] : nullptr;
    const std::vector<float> units = bias && bias->constant ? sum_scales(node) : std::vector<float>();
    if (units.empty()) continue;
    const Tensor rounded = TensorView(bias->constant->decoded()).copy();
    std::ranges::transform(rounded.values<float>(), units, rounded.values<float>().begin(),
                           [](float number, float unit) {
                             const float steps = std::nearbyint(number / unit);
                             return std::isfinite(steps) ? steps * unit : number;
                           });
    graph.set_operand(node, 2, graph.add_constant(bias->name, make_constant(rounded)));
  }
}

}  // namespace planish
