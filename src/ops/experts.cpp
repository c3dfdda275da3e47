#include "ops/experts.h"

#include "ops/gradient.h"
#include "ops/scattering.h"
#include "ops/selection.h"

namespace planish {
namespace {

// Where `expert` stands among all the choices, as [1, count].
Term slots_of(Term choices, int64_t expert) {
  return choices.reshape({product(choices.shape())}).call("Equal", choices.integer(expert)).apply(NonZero{});
}

void check_choices(const TensorType& choices) {
  require(choices.dtype == DType::i64 && choices.rank() > 0 && choices.shape.back().known() > 0,
          "the choices must be i64, with a fixed number for each row");
}

}  // namespace

Types Dispatch::infer(OperandTypes in) const {
  const int64_t width = float_width(*in[0]);
  check_choices(*in[1]);
  require(experts > 0 && experts <= kMaxExperts, "the number of experts is out of range");
  require(with_width(*in[1], width).shape == in[0]->shape, "each row must have its choices");
  Index counts(experts);
  const auto* choices = static_cast<const int64_t*>(in[1]->elements);
  for (const int64_t expert : std::span(choices, choices ? *product(in[1]->shape).known() : 0)) {
    require(expert >= 0 && expert < experts, "a choice names no expert");
    ++counts[expert];
  }
  const bool is_counted = choices || product(in[1]->shape) == 0;
  Types types;
  types.reserve(experts);
  for (const int64_t count : counts) types.push_back({DType::f32, {is_counted ? Dim(count) : Dim::unknown(), width}});
  return types;
}

Values Dispatch::decompose(Graph& graph, const Values& in) const {
  const Term x{&graph, in[0]};
  const Term choices = x.with(in[1]);
  const Term rows = x.reshape({product(Shape(x.shape().begin(), x.shape().end() - 1)), x.width()});
  Values results;
  for (int64_t expert = 0; expert < experts; ++expert)
    results.push_back(rows.take(0, slots_of(choices, expert).squeeze({0}) / x.integer(choices.width())).value);
  return results;
}

void Dispatch::gradient(Backward& pass) const {
  const Term choices = pass.in(1);
  Values operands{choices.value, filled_like(choices, 1).value};
  for (int64_t expert = 0; expert < experts; ++expert) operands.push_back(pass.seed(expert).value);
  pass.give(0, choices.with(choices.graph->add(Combine{}, operands)));
}

TensorType Combine::infer(OperandTypes in) const {
  check_choices(*in[kChoices]);
  require(in[kWeights]->dtype == DType::f32 && in[kWeights]->shape == in[kChoices]->shape,
          "each choice must have an f32 weight");
  const int64_t width = float_width(*in[kFirstExpert]);
  for (const TensorType* result : in.subspan(kFirstExpert))
    require(result && result->rank() == 2 && float_width(*result) == width, "the experts must give rows of one width");
  return with_width(*in[kWeights], width);
}

Value* Combine::decompose(Graph& graph, const Values& in) const {
  const Term weights{&graph, in[kWeights]};
  Terms slots, results;
  for (Value* result : std::span(in).subspan(kFirstExpert)) {
    slots.push_back(slots_of(weights.with(in[kChoices]), std::ssize(results)));
    results.push_back(weights.with(result));
  }
  const int64_t width = results[0].width();
  const Term column = weights.reshape({product(weights.shape()), 1});
  const Term room = column * weights.constant(Tensor(DType::f32, {width}));
  const Term by_slot = room.apply(ScatterND{}, concat(slots, 1).transpose({1, 0}), concat(results, 0));
  Shape shape = weights.shape();
  shape.emplace_back(width);
  return (by_slot * column).reshape(shape).reduce("Add", {-2}).squeeze({-2}).value;
}

void Combine::gradient(Backward& pass) const {
  // With a further axis, each choice is a row of its own.
  const Term choices = pass.in(kChoices).unsqueeze({-1});
  const Term seed = pass.seed().unsqueeze({-2});
  const Term weighted = seed * pass.in(kWeights).unsqueeze({-1});
  const auto experts = static_cast<int64_t>(pass.operands()) - kFirstExpert;
  Values operands{choices.value, filled_like(choices, 1).value};
  for (size_t operand = kFirstExpert;
       Value * rows : seed.graph->add_node(Dispatch{experts}, {weighted.value, choices.value})) {
    operands.push_back(pass.in(operand).value);
    pass.give(operand++, seed.with(rows));
  }
  pass.give(kWeights, (seed.with(seed.graph->add(Combine{}, operands)) * seed).reduce("Add", {-1}));
}

}  // namespace planish
