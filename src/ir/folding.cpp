#include "ir/folding.h"

#include "base/error.h"

namespace planish {

Values fold(Graph& graph, const Op& op, const Values& inputs, const Types& results, int64_t max_elements) {
  if (!op.has_reference() || op.traits().has_effect() || op.traits().is_random) return {};
  const auto is_small = [&](const TensorType& type) {
    const auto shape = fixed_shape(type.shape);
    return shape && element_count(*shape) <= max_elements && type.encoding.is_plain();
  };
  if (!std::ranges::all_of(results, is_small)) return {};

  if (!std::ranges::all_of(inputs, [&](const Value* in) { return !in || (in->type.elements && is_small(in->type)); })) {
    const auto known = fixed_integers(results[0].integers);
    if (results.size() > 1 || !known || known->empty()) return {};
    const Tensor whole = make_tensor(DType::i64, *fixed_shape(results[0].shape), *known);
    return {graph.add_constant("", make_plain_constant(converted(whole, results[0].dtype)))};
  }

  std::vector<TensorView> operands;
  operands.reserve(inputs.size());
  for (const Value* input : inputs) operands.push_back(input ? TensorView(input->constant->codes()) : TensorView());
  std::vector<Tensor> tensors;
  for (const TensorType& type : results) tensors.emplace_back(type.dtype, *fixed_shape(type.shape));
  check_interrupt();
  if (std::ranges::any_of(tensors, [](const Tensor& tensor) { return tensor.size() > 0; }))
    op.evaluate(operands, std::vector<TensorView>(tensors.begin(), tensors.end()));
  Values constants;
  for (const Tensor& tensor : tensors) constants.push_back(graph.add_constant("", make_plain_constant(tensor)));
  return constants;
}

Values ConstantFolder::fold(Graph& graph, const Node& node) {
  Types types;
  for (const Value* output : node.outputs) types.push_back(output->type);
  Values constants = planish::fold(graph, node.op, node.inputs, types, std::min(kMaxElementsEach, elements_left_));
  for (const Value* constant : constants) elements_left_ -= constant->constant->size();
  return constants;
}

}  // namespace planish
