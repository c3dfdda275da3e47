#pragma once

#include "ir/graph.h"
#include "ops/elementwise.h"
#include "ops/movement.h"
#include "ops/reduction.h"
#include "ops/shaping.h"

namespace planish {

struct Size;

/// A value together with its graph, so that a formula can be written as one. Axes may count from the end.
struct Term {
  Graph* graph = nullptr;
  Value* value = nullptr;

  Term apply(const Op& op) const;
  Term apply(const Op& op, Term other) const;
  Term apply(const Op& op, Term second, Term third) const;
  /// A ScalarFunction, by its name.
  Term call(std::string_view function) const;
  Term call(std::string_view function, Term other) const;

  // Other values of the same graph.
  Term with(Value* other) const { return {graph, other}; }
  Term constant(const Tensor& tensor) const;
  /// Of this value's dtype.
  Term scalar(double number) const;
  Term integer(int64_t number) const;
  Term integers(const Index& numbers) const;
  /// The sizes as one i64 vector.
  Term list(const std::vector<Size>& sizes) const;

  DType dtype() const { return value->type.dtype; }
  int64_t rank() const { return value->type.rank(); }
  const Shape& shape() const { return value->shape(); }
  int64_t width() const { return *shape().back().known(); }
  Term sizes() const { return apply(Sizes{}); }
  /// As i64 [1].
  Term size(int64_t axis) const;
  /// For a size: 0, 1 and so on below it.
  Term count_up() const;

  Term cast(DType to) const { return to == dtype() ? *this : apply(Cast{to}); }
  /// For a condition.
  Term choose(Term if_true, Term if_false) const { return apply(Where{}, if_true, if_false); }

  Term reshape(Shape shape) const { return apply(Reshape(std::move(shape))); }
  /// Applies ReshapeAs, Squeeze or Unsqueeze, as a plain Reshape if the shapes prove that right.
  Term view(const Op& op, Term list) const;
  Term reshape_to(const std::vector<Size>& sizes) const;
  Term squeeze(const Index& axes) const { return view(Squeeze{}, integers(axes)); }
  Term unsqueeze(const Index& axes) const { return view(Unsqueeze{}, integers(axes)); }
  Term expand(Term sizes) const { return apply(Expand{}, sizes); }
  Term transpose(Index perm) const;
  Term move_axis(int64_t from, int64_t to) const;

  Term slice(int64_t axis, const Size& start, const Size& end, int64_t step = 1) const;
  Term columns(int64_t start, int64_t end) const;
  Term reversed(int64_t axis) const;
  Term take(int64_t axis, Term indices) const { return apply(Gather{axis}, indices); }
  /// Keeps the axes.
  Term reduce(const std::string& function, const Index& axes) const { return apply(Reduce{function}, integers(axes)); }
};

using Terms = std::vector<Term>;

/// A number, or an i64 scalar or vector that holds some.
struct Size {
  Size(int64_t fixed) : number(fixed) {}
  Size(Term computed) : term(computed) {}

  int64_t number = 0;
  Term term;
};

/// `first` to `end`, as a list of axes.
Index axes_between(int64_t first, int64_t end);
Term concat(const Terms& parts, int64_t axis);
/// With all axes but the last as one.
Term as_matrix(Term x);

inline Term operator+(Term a, Term b) { return a.call("Add", b); }
inline Term operator-(Term a, Term b) { return a.call("Sub", b); }
inline Term operator*(Term a, Term b) { return a.call("Mul", b); }
inline Term operator/(Term a, Term b) { return a.call("Div", b); }
inline Term operator<(Term a, Term b) { return a.call("Less", b); }
inline Term operator<=(Term a, Term b) { return a.call("LessOrEqual", b); }
inline Term operator-(Term a) { return a.call("Neg"); }
inline Term operator+(Term a, double b) { return a + a.scalar(b); }
inline Term operator-(Term a, double b) { return a - a.scalar(b); }
inline Term operator*(Term a, double b) { return a * a.scalar(b); }
inline Term operator/(Term a, double b) { return a / a.scalar(b); }
inline Term operator<(Term a, double b) { return a < a.scalar(b); }

}  // namespace planish
