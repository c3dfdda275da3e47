#include "compiler/simplify.h"

#include <map>

#include "ir/rewrite.h"
#include "ops/builder.h"
#include "ops/control_flow.h"

namespace planish {
namespace {

// The first values made under each key. A value outlives its node, so one that has since been removed is seen to be.
template <class Key>
class FirstMade {
 public:
  /// Nothing if these are the first.
  Values instead_of(const Values& values, Key key) {
    Values& first = made_[std::move(key)];
    if (first.empty() || !first[0]->producer) first = values;
    return first == values ? Values{} : first;
  }

 private:
  std::map<Key, Values> made_;
};

// Lists of sizes and single numbers. Longer runs of floats are parameters, which keep their names even if equal.
bool is_setting(const Value* value) {
  return value && value->type.elements && value->constant &&
         value->constant->size() <= (is_float(value->type.dtype) ? 1 : TensorType::kMaxIntegers);
}

class EqualSettings {
 public:
  void share_in(Graph& graph, Node& node) {
    for (Value* value : node.inputs) {
      if (!is_setting(value)) continue;
      const TensorView contents(value->constant->codes());
      const std::string key = value->type.text().append(contents.as<char>(), contents.bytes());
      if (Value* first = first_.emplace(key, value).first->second; first != value) graph.replace(value, first);
    }
  }

 private:
  std::map<std::string, Value*> first_;
};

bool steps_by_one(const Value* steps) {
  const auto known = fixed_integers(listed(steps->type));
  return known && std::ranges::count(*known, 1) == std::ssize(*known);
}

bool changes_nothing(const Node& node) {
  const Op& op = node.op;
  const bool keeps_elements = op.traits().is_view || op.as<Expand>() || op.as<Cast>() ||
                              (op.as<Slice>() && steps_by_one(node.inputs[4])) ||
                              (op.name() == Mul::kName && scalar_in(node.inputs[1]) == 1);
  return keeps_elements && node.outputs[0]->type == node.inputs[0]->type;
}

// A Shape that reads through a Transpose would keep it from being fused away.
Values sizes_before_transpose(Graph& graph, const Node& node) {
  const Node* source = node.op.as<Sizes>() ? node.inputs[0]->producer : nullptr;
  if (!source || !source->op.as<Transpose>()) return {};
  const Term x{&graph, source->inputs[0]};
  return {x.sizes().take(0, x.integers(source->op.as<Transpose>()->perm)).value};
}

// PyTorch transposes the keys of attention as a stack of matrices, between two reshapes.
Values transpose_unstacked(const Match& match) {
  const Term x{match.graph, match["x"]};
  const Shape& stack = match.node("stack").outputs[0]->shape();
  if (x.rank() < 2 || match.op<Transpose>("swap").perm != Index{0, 2, 1} ||
      !std::equal(stack.begin() + 1, stack.end(), x.shape().end() - 2))
    return {};
  Shape swapped = x.shape();
  std::swap(swapped[x.rank() - 2], swapped.back());
  return swapped == match.node("root").outputs[0]->shape() ? Values{x.move_axis(-1, -2).value} : Values{};
}

}  // namespace

void simplify(Graph& graph, const std::function<Values(const Node&)>& fold) {
  EqualSettings settings;
  FirstMade<std::pair<std::string, Values>> results;
  rewrite_nodes(graph, [&](Node& node) -> Values {
    settings.share_in(graph, node);
    if (node.op.traits().is_random || node.op.traits().has_effect() || !bodies_of(node.op).empty()) return {};
    if (changes_nothing(node)) return {node.inputs[0]};
    if (const Node* before = node.op.as<Reshape>() ? node.inputs[0]->producer : nullptr;
        before && before->op.as<Reshape>())
      return graph.add_node(node.op, {before->inputs[0]});
    const std::string what = fmt::format("{} {}", node.op.name(), attributes_text(node.op));
    if (Values earlier = results.instead_of(node.outputs, {what, node.inputs}); !earlier.empty()) return earlier;
    const Values constants = fold(node);
    return constants.empty() ? sizes_before_transpose(graph, node) : constants;
  });

  std::vector<Rule> rules;
  for (const std::string_view first : {Reshape::kName, ReshapeAs::kName})
    for (const std::string_view last : {Reshape::kName, ReshapeAs::kName})
      rules.push_back(
          {{"root", last, {op_node<Transpose>("swap", {{"stack", first, {any_value("x")}}})}}, transpose_unstacked});
  rewrite(graph, rules);
}

void share_sizes(Graph& graph) {
  FirstMade<std::string> lists;
  rewrite_nodes(graph, [&](const Node& node) -> Values {
    const TensorType& type = node.outputs[0]->type;
    if (node.outputs.size() > 1 || type.integers.empty() || std::ranges::count(type.integers, std::optional<Dim>()))
      return {};
    std::string key = type.text();
    for (const std::optional<Dim>& size : type.integers) key += " " + size->text();
    return lists.instead_of(node.outputs, key);
  });
}

std::optional<float> scalar_in(const Value* value) {
  if (!value->type.elements || value->type.dtype != DType::f32 || product(value->shape()) != 1) return std::nullopt;
  return *static_cast<const float*>(value->type.elements);
}

}  // namespace planish
