#include "ops/control_flow.h"

#include <set>

#include "ops/checks.h"

namespace planish {
namespace {

// A run binds symbols from the axes of its inputs, so each axis must be one symbol or none.
TensorType as_input(const TensorType& type) {
  TensorType input{type.dtype, type.shape};
  for (Dim& dim : input.shape)
    if (!dim.known() && !dim.as_symbol()) dim = Dim::unknown();
  return input;
}

// A body's own unknowns mean nothing outside it.
Dim seen_from_outside(const Dim& dim) { return dim.has_unknown() ? Dim::unknown() : dim; }

void require_operands_for(std::span<Value* const> inputs, OperandTypes operands) {
  for (size_t index = 0; index < inputs.size(); ++index)
    require(agree_but_for_lengths(inputs[index]->type, *operands[index]),
            "an operand differs from the body's input in type or in number of axes");
}

}  // namespace

Types If::infer(OperandTypes in) const {
  require(in[0]->dtype == DType::boolean, "the condition must be bool");
  require(in.size() == 1 + if_true->inputs().size() + if_false->inputs().size(),
          "the operands do not fit the branches");
  require_operands_for(if_true->inputs(), in.subspan(1));
  require_operands_for(if_false->inputs(), in.last(if_false->inputs().size()));
  require(if_true->outputs().size() == if_false->outputs().size() && !if_true->outputs().empty(),
          "the branches must give equally many results");
  Types types;
  for (size_t index = 0; index < if_true->outputs().size(); ++index) {
    const TensorType& first = if_true->outputs()[index].value->type;
    const TensorType& second = if_false->outputs()[index].value->type;
    require(agree_but_for_lengths(first, second),
            "planish needs the branches' results to agree in type and in number of axes");
    TensorType& type = types.emplace_back(TensorType{first.dtype});
    for (int64_t axis = 0; axis < first.rank(); ++axis)
      type.shape.push_back(first.shape[axis] == second.shape[axis] ? seen_from_outside(first.shape[axis])
                                                                   : Dim::unknown());
  }
  return types;
}

Types Loop::infer(OperandTypes in) const {
  require(in.size() == body->inputs().size() && body->outputs().size() > std::max<int64_t>(carried, 1),
          "the operands do not fit the body");
  require(carried >= 0 && carried <= std::ssize(in) - kFirstCarried, "it lacks the values that it carries");
  require(agree_but_for_lengths(body->inputs()[kCount]->type, {DType::i64}) &&
              agree_but_for_lengths(body->inputs()[kCondition]->type, {DType::boolean}),
          "the body must first take the iteration's number and the condition");
  require_operands_for(std::span(body->inputs()).subspan(kFirstCarried), in.subspan(kFirstCarried));
  require(in[kCount] || in[kCondition], "with neither a count nor a condition it would never end");
  require(!in[kCount] || in[kCount]->dtype == DType::i64, "the count must be i64");
  Types types;
  for (int64_t index = 0; index < carried; ++index) {
    const TensorType& before = body->inputs()[kFirstCarried + index]->type;
    const TensorType& after = body->outputs()[1 + index].value->type;
    require(agree_but_for_lengths(before, after), "a carried value changes its type or its number of axes");
    TensorType& type =
        types.emplace_back(TensorType{in[kFirstCarried + index]->dtype, in[kFirstCarried + index]->shape});
    for (int64_t axis = 0; axis < type.rank(); ++axis)
      if (before.shape[axis] != after.shape[axis]) type.shape[axis] = Dim::unknown();
  }
  const Integers counts = in[kCondition] ? Integers{} : in[kCount]->integers;
  const bool is_counted = counts.size() == 1 && counts[0] && counts[0]->is_never_negative();
  const Dim iterations = is_counted ? *counts[0] : Dim::unknown();
  for (const Output& output : std::span(body->outputs()).subspan(1 + carried)) {
    TensorType& type = types.emplace_back(TensorType{output.value->type.dtype, {iterations}});
    for (const Dim& dim : output.value->shape()) type.shape.push_back(seen_from_outside(dim));
  }
  require(joined >= 0 && joined <= std::ssize(types) - carried, "there are too few results to join");
  for (TensorType& type : std::span(types).last(joined)) {
    require(type.rank() > 1 && fixed_shape({type.shape.begin() + 2, type.shape.end()}),
            "only the first axis of a joined result may vary");
    type.shape.erase(type.shape.begin());
    type.shape[0] = Dim::unknown();
  }
  return types;
}

std::vector<Subgraph> bodies_of(const Op& op) {
  if (const If* branch = op.as<If>()) return {branch->if_true, branch->if_false};
  if (const Loop* loop = op.as<Loop>()) return {loop->body};
  return {};
}

Values constants_within(const Graph& graph) {
  Values all = graph.constants();
  for (const Node& node : graph.nodes())
    for (const Subgraph& body : bodies_of(node.op)) std::ranges::copy(constants_within(*body), std::back_inserter(all));
  return all;
}

Value* Body::capture(Value* outer) {
  Value*& inner = inner_[outer];
  if (inner) return inner;
  if (outer->constant) return inner = graph_.add_constant(outer->name, outer->constant);
  captured_.push_back(outer);
  return inner = graph_.add_input(outer->name, as_input(outer->type));
}

Subgraph Body::finish(const Values& results) {
  for (Value* result : results) graph_.add_output(result->name, result);
  graph_.remove_unused();
  return std::make_shared<const Graph>(std::move(graph_));
}

Values add_loop(Graph& graph, Value* count, Value* condition, const Values& carried,
                const std::function<Values(Body&, const Values&)>& build, int64_t joined) {
  Types types;
  for (const Value* value : carried) types.push_back(as_input(value->type));
  for (std::set<const Dim*> changing;;) {
    Body body;
    body.graph().add_input("iteration", {DType::i64});
    body.graph().add_input("condition", {DType::boolean});
    for (const TensorType& type : types) body.graph().add_input("", type);
    const Values results = build(body, Values(body.graph().inputs()));
    require(results.size() > carried.size(), "the body gives too few results");

    bool is_settled = true;
    for (size_t index = 0; index < types.size(); ++index) {
      const TensorType& next = results[1 + index]->type;
      require(agree_but_for_lengths(next, types[index]),
              "planish needs a carried value to keep its type and its number of axes");
      for (int64_t axis = 0; axis < next.rank(); ++axis) {
        Dim& dim = types[index].shape[axis];
        if (dim == next.shape[axis] || !changing.insert(&dim).second) continue;
        dim = Dim::unknown();
        is_settled = false;
      }
    }
    if (!is_settled) continue;
    Values operands{count, condition};
    operands.insert(operands.end(), carried.begin(), carried.end());
    operands.insert(operands.end(), body.captured().begin(), body.captured().end());
    return graph.add_node(Loop{body.finish(results), std::ssize(carried), joined}, operands);
  }
}

}  // namespace planish
