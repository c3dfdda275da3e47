#include "compiler/padding.h"

#include <unordered_map>
#include <unordered_set>

#include "ops/layers.h"
#include "ops/quantization.h"

namespace planish {
namespace {

bool has_rows_for(const TensorType& x, const Shape& tokens) {
  return x.dtype == DType::f32 && x.rank() == 3 && x.shape[2].known() &&
         Shape(x.shape.begin(), x.shape.end() - 1) == tokens;
}

bool multiplies_tokens(const Node& node, const Shape& tokens) {
  return node.op.as<Linear>() && has_rows_for(node.inputs[0]->type, tokens);
}

// Whether hidden tokens stay out of the others' results. `is_masked` says that an operand was made from the mask.
bool keeps_tokens_apart(const Node& node, const Shape& tokens, bool is_masked) {
  if (!node.inputs[0]) return false;  // a Loop without a count
  const Shape& x = node.inputs[0]->shape();
  const Shape& y = node.outputs[0]->shape();
  const auto lengths = [&](const Shape& shape) { return std::ranges::count(shape, tokens[1]); };
  const auto lists_tokens = [&](const Shape& shape) { return product(shape) == product(tokens) * shape.back(); };
  if (x.empty() || y.empty()) return false;
  if (node.op.as<Linear>()) return x.back() != tokens[1] && x.front() != tokens[1] && lists_tokens(x);
  if (node.op.as<LayerNorm>() || node.op.as<RmsNorm>() || node.op.as<Encode>() || node.op.as<Rotate>())
    return x.back() != tokens[1];
  if (node.op.as<MatMul>()) return is_masked || (y.size() > 2 && y.back() == tokens[1] && y.end()[-2] == tokens[1]);
  if (const Softmax* softmax = node.op.as<Softmax>())
    return is_masked || x[checked_axis(softmax->axis, std::ssize(x))] != tokens[1];
  if (node.op.as<Reduce>()) return is_masked || lengths(y) == lengths(x);
  if (node.op.as<Slice>() || node.op.as<Concat>()) return lengths(y) == lengths(x);
  if (const Gather* gather = node.op.as<Gather>()) return x[checked_axis(gather->axis, std::ssize(x))] != tokens[1];
  return node.op.traits().row_wise || node.op.traits().is_view || node.op.as<Transpose>() || node.op.as<Expand>();
}

bool picks_first(const Node& node) {
  if (!(node.op.as<Gather>() || node.op.as<Slice>()) || !node.inputs[1]->constant) return false;
  return std::ranges::all_of(node.inputs[1]->constant->codes().values<int64_t>(), std::logical_not{});
}

// One row for each sequence: the first token's, or a masked sum.
bool pools_tokens(const Node& node, const Shape& tokens, bool is_masked) {
  const bool picks = picks_first(node) || (node.op.as<Reduce>() && is_masked);
  return picks && has_rows_for(node.inputs[0]->type, tokens) &&
         product(node.outputs[0]->shape()) == tokens[0] * node.inputs[0]->shape().back();
}

bool mixes_only_under(const Graph& graph, const Value* mask) {
  const Shape& tokens = mask->shape();
  std::unordered_set<const Value*> changed, masked{mask};
  for (const Node& node : graph.nodes()) {
    if (node.op.as<Sizes>()) continue;
    const auto reads = [&](const auto& values) {
      return std::ranges::any_of(node.inputs, [&](const Value* input) { return values.contains(input); });
    };
    const bool is_masked = reads(masked);
    const bool is_changed = reads(changed) && !pools_tokens(node, tokens, is_masked);
    if (is_changed && !keeps_tokens_apart(node, tokens, is_masked)) return false;
    if (is_changed || multiplies_tokens(node, tokens)) changed.insert(node.outputs.begin(), node.outputs.end());
    // Rows that the mask has not hidden stay so in a sum, such as a residual stream that started from masked ones.
    const auto is_exposed = [&](const Value* input) { return changed.contains(input) && !masked.contains(input); };
    const bool can_hide = node.op.name() == Mul::kName || node.op.as<Where>();
    const bool exposes_rows =
        !can_hide && has_rows_for(node.outputs[0]->type, tokens) && std::ranges::any_of(node.inputs, is_exposed);
    const bool forgets_mask = exposes_rows || node.op.as<Linear>() || node.op.as<MatMul>() || node.op.as<LayerNorm>() ||
                              node.op.as<RmsNorm>() || (node.op.as<Gather>() && node.inputs[0]->constant);
    if (is_masked && !forgets_mask) masked.insert(node.outputs.begin(), node.outputs.end());
  }
  return !changed.empty();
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
  // A float mask may be one that is added. Equal lengths would hide swapped axes, or a decoder's own tokens.
  if (is_float(mask.value->type.dtype) || mask.rank() != 2 || mask.shape()[0] == mask.shape()[1] ||
      std::ranges::count(graph.inputs(), "decoder_input_ids", &Value::name) || !mixes_only_under(graph, mask.value))
    return false;

  const bool pools_first =
      std::ranges::any_of(graph.nodes(), [&](const Node& node) { return pools_tokens(node, mask.shape(), false); });
  Term is_shown, is_needed;
  {
    const Graph::InsertionPoint first(graph, graph.nodes().front());
    is_shown = mask.cast(DType::boolean);
    is_needed = pools_first ? is_shown.call("Or", mask.size(1).squeeze({0}).count_up() < 1) : is_shown;
  }
  std::unordered_map<const Value*, Value*> kept;
  const auto needed_rows = [&](Value* x) {
    Value*& known = kept[x];
    return known ? known : known = mask.with(x).apply(KeepRows{}, is_needed).value;
  };
  for (Node& node : graph.nodes()) {
    const Graph::InsertionPoint here(graph, node);
    if (multiplies_tokens(node, mask.shape())) graph.set_operand(node, 0, needed_rows(node.inputs[0]));
  }
  std::vector<Output> outputs = graph.outputs();
  for (Output& output : outputs) {
    const Term y = mask.with(output.value);
    if (has_rows_for(y.value->type, mask.shape())) output.value = y.apply(KeepRows{}, is_shown).value;
    if (y.shape() == mask.shape() && y.value->type.dtype == DType::f32)
      output.value = is_shown.choose(y, y.scalar(0)).value;
  }
  graph = graph.slice({}, outputs);
  return true;
}

}  // namespace planish
