#pragma once

#include "ir/graph.h"
#include "ops/elementwise.h"
#include "ops/movement.h"
#include "ops/reduction.h"

namespace planish {

/// A value together with its graph, so that a formula can be written as one.
struct Term {
  Graph* graph;
  Value* value;

  Term apply(const Op& op) const { return {graph, graph->add(op, {value})}; }
  Term apply(const Op& op, Term other) const { return {graph, graph->add(op, {value, other.value})}; }
  Term apply(const Op& op, Term second, Term third) const {
    return {graph, graph->add(op, {value, second.value, third.value})};
  }
  /// Other values of the same graph.
  Term with(Value* other) const { return {graph, other}; }
  Term constant(const Tensor& tensor) const { return with(graph->add_constant("", make_constant(tensor))); }
  Term scalar(float number) const { return constant(make_tensor<float>(DType::f32, {}, {number})); }

  const Shape& shape() const { return value->shape(); }
  int64_t width() const { return *shape().back().known(); }
  Term reshape(Shape shape) const { return apply(Reshape{std::move(shape)}); }
  Term transpose(std::vector<int64_t> perm) const { return apply(Transpose{std::move(perm)}); }
  Term columns(int64_t start, int64_t end) const { return apply(Slice{-1, start, end}); }
};

inline Term operator+(Term a, Term b) { return a.apply(Add{}, b); }
inline Term operator-(Term a, Term b) { return a.apply(Sub{}, b); }
inline Term operator*(Term a, Term b) { return a.apply(Mul{}, b); }
inline Term operator/(Term a, Term b) { return a.apply(Div{}, b); }
inline Term operator+(Term a, float b) { return a + a.scalar(b); }
inline Term operator*(Term a, float b) { return a * a.scalar(b); }

}  // namespace planish
