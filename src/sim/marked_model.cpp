#include "sim/marked_model.h"

#include "compiler/filters.h"
#include "compiler/fixed_grids.h"
#include "sim/marks.h"

namespace planish::sim {

void MarkedModel::find_constants() {
  for (const Node& node : graph.nodes()) {
    if (const Mark* mark = node.op.as<Mark>(); mark && node.inputs[0]->constant)
      constants[mark->tensor] = {node.inputs[0]->constant, node.outputs[0]};
    for (size_t operand = 1; has_weight_and_bias(node) && operand < 3; ++operand) {
      const Value* value = node.inputs[operand];
      if (!value || !value->constant || value->name.empty()) continue;
      const auto [entry, is_first] = constants.emplace(value->name, HeldConstant{value->constant, value});
      entry->second.product = operand == 1 && is_first && value->users.size() == 1 ? &node : nullptr;
    }
  }
}

bool MarkedModel::can_change_bias(const Node& product) const {
  if (const Value* bias = product.inputs[2])
    return bias->constant && bias->users.size() == 1 && constants.contains(bias->name);
  const auto layout = layouts.find(product.inputs[1]->name);
  return !document || (layout != layouts.end() && document->graph().nodes[layout->second.node].type != "MatMul");
}

Tensor MarkedModel::in_source_layout(const std::string& name, const Tensor& numbers) const {
  if (!layouts.contains(name)) return numbers;
  const Layout& layout = layouts.at(name);
  const bool is_flattened = layout.shape.size() > 2 && numbers.shape().size() == 2;
  const Tensor arranged = is_flattened       ? filter_of_matrix(numbers, {layout.shape.begin() + 2, layout.shape.end()})
                          : layout.is_turned ? transposed_matrix(numbers)
                                             : numbers;
  return converted(arranged.reshaped(layout.shape), layout.dtype);
}

}  // namespace planish::sim
