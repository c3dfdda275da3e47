#include "quant/folded_scales.h"

#include "base/error.h"
#include "ir/rewrite.h"
#include "ops/elementwise.h"
#include "ops/layers.h"
#include "quant/input_transform.h"

namespace planish {
namespace {

// The parts whose entries, when all are multiplied alike, multiply a row. Empty if there are none such.
std::vector<size_t> parts_that_scale_rows(const Encoding& encoding) {
  std::vector<size_t> parts;
  const auto take_last_float = [&](const std::vector<ScaleLevel>& levels, size_t first_part) {
    for (size_t level = levels.size(); level-- > 0;) {
      if (!is_float(levels[level].dtype)) continue;
      parts.push_back(first_part + level);
      return true;
    }
    return false;
  };
  const size_t first_offset = 1 + encoding.scales.size() + encoding.zero_points.size();
  const bool can_scale = encoding.is_packed() && take_last_float(encoding.scales, 1) &&
                         (encoding.offsets.empty() || take_last_float(encoding.offsets, first_offset));
  return can_scale ? parts : std::vector<size_t>{};
}

Tensor times_by_row(const Tensor& numbers, std::span<const float> factors) {
  const Tensor entries = TensorView(converted(numbers, DType::f32)).copy();
  const int64_t each = entries.size() / std::ssize(factors);
  for (int64_t at = 0; float& entry : entries.values<float>()) entry *= factors[at++ / each];
  return converted(entries, numbers.dtype());
}

// A norm or a Linear, whose operands after the first scale its channels.
const Node* node_that_takes_factors(const Value& value) {
  const Node* node = value.producer;
  if (!node || node->op.as<RmsNorm>() || node->op.as<LayerNorm>()) return node;
  if (node->op.name() != Mul::kName) return nullptr;
  const Value& side = *node->inputs[1];
  const bool is_linear = side.producer && side.producer->op.as<Linear>();
  return is_linear && side.users.size() == 1 && side.shape() == value.shape() ? side.producer : nullptr;
}

}  // namespace

bool has_scalable_rows(const Encoding& encoding) { return !parts_that_scale_rows(encoding).empty(); }

Constant with_scaled_rows(const EncodedTensor& weight, std::span<const float> factors) {
  PLANISH_CHECK(has_scalable_rows(weight.encoding()));
  std::vector<Tensor> parts = weight.stored().parts();
  for (const size_t index : parts_that_scale_rows(weight.encoding()))
    parts[index] = times_by_row(parts[index], factors);
  return std::make_shared<const EncodedTensor>(weight.shape(), weight.encoding(), std::move(parts));
}

const Value* holder_of_factors(const Value& value) {
  const Node* node = node_that_takes_factors(value);
  return node ? node->inputs[1] : nullptr;
}

void fold_input_scales(Graph& graph) {
  rewrite_nodes(graph, [&](const Node& node) -> Values {
    if (node.op.name() != Mul::kName || !node.inputs[1]->name.ends_with(kInputScaleEnding)) return {};
    const Node& last = *node.inputs[0]->producer;
    const Node& taker = *node_that_takes_factors(*node.inputs[0]);
    const Tensor numbers = node.inputs[1]->constant->decoded();
    const std::span<const float> factors = numbers.values<float>();
    Values operands = taker.inputs;
    for (Value*& operand : std::span(operands).subspan(1))
      if (operand)
        operand =
            graph.add_constant(operand->name, operand->type.rank() > 1
                                                  ? with_scaled_rows(*operand->constant, factors)
                                                  : make_constant(times_by_row(operand->constant->decoded(), factors)));
    Value* scaled = graph.add(taker.op, operands);
    return {&taker == &last ? scaled : graph.add(last.op, {last.inputs[0], scaled})};
  });
}

}  // namespace planish
