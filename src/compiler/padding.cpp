#include "compiler/padding.h"

#include <unordered_map>

#include "ops/convolution.h"
#include "ops/layers.h"

namespace planish {
namespace {

bool has_rows_for(const TensorType& x, const Shape& tokens) {
  return x.dtype == DType::f32 && x.rank() == 3 && x.shape[2].known() &&
         Shape(x.shape.begin(), x.shape.end() - 1) == tokens;
}

}  // namespace

TensorType KeepRows::infer(OperandTypes in) const {
  require(in[1]->dtype == DType::boolean && has_rows_for(*in[0], in[1]->shape), "it takes a truth value for each row");
  return {DType::f32, in[0]->shape, in[0]->encoding};
}

Value* KeepRows::decompose(Graph& graph, const Values& in) const {
  const Term x{&graph, in[0]};
  return x.with(in[1]).unsqueeze({2}).choose(x, x.scalar(0)).value;
}

bool skip_padding(Graph& graph) {
  const auto found = std::ranges::find(graph.inputs(), "attention_mask", &Value::name);
  if (found == graph.inputs().end()) return false;
  const Term mask{&graph, *found};
  const auto multiplies_tokens = [&](const Node& node) {
    return node.op.as<Linear>() && has_rows_for(node.inputs[0]->type, mask.shape());
  };
  // Equal lengths would hide whether the model has swapped its two axes.
  if (std::ranges::none_of(graph.nodes(), multiplies_tokens) || mask.shape()[0] == mask.shape()[1] ||
      std::ranges::any_of(graph.nodes(), [](const Node& node) { return node.op.as<Conv>(); }))
    return false;

  const Term is_shown = [&] {
    const Graph::InsertionPoint first(graph, graph.nodes().front());
    return mask.cast(DType::boolean);
  }();
  std::unordered_map<const Value*, Value*> kept;
  const auto shown_rows = [&](Value* x) {
    Value*& known = kept[x];
    return known ? known : known = mask.with(x).apply(KeepRows{}, is_shown).value;
  };
  for (Node& node : graph.nodes()) {
    const Graph::InsertionPoint here(graph, node);
    if (multiplies_tokens(node)) graph.set_operand(node, 0, shown_rows(node.inputs[0]));
  }
  std::vector<Output> outputs = graph.outputs();
  for (Output& output : outputs)
    if (has_rows_for(output.value->type, mask.shape())) output.value = shown_rows(output.value);
  graph = graph.slice({}, outputs);
  return true;
}

}  // namespace planish
