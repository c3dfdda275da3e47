#include "ops/builder.h"

namespace planish {

Term Term::apply(const Op& op) const { return with(graph->add(op, {value})); }
Term Term::apply(const Op& op, Term other) const { return with(graph->add(op, {value, other.value})); }
Term Term::apply(const Op& op, Term second, Term third) const {
  return with(graph->add(op, {value, second.value, third.value}));
}

Term Term::call(std::string_view function) const { return apply(Elementwise(function)); }
Term Term::call(std::string_view function, Term other) const { return apply(Elementwise(function), other); }

Term Term::constant(const Tensor& tensor) const { return with(graph->add_constant("", make_plain_constant(tensor))); }
Term Term::scalar(double number) const {
  return constant(converted(make_tensor<double>(DType::f64, {}, {number}), dtype()));
}
Term Term::integer(int64_t number) const { return constant(make_tensor<int64_t>(DType::i64, {}, {number})); }
Term Term::integers(const Index& numbers) const {
  return constant(make_tensor(DType::i64, {std::ssize(numbers)}, numbers));
}

Term Term::list(const std::vector<Size>& sizes) const {
  Terms parts;
  for (const Size& size : sizes)
    parts.push_back(!size.term.value ? integers({size.number}) : size.term.rank() ? size.term : size.term.reshape({1}));
  return parts.empty() ? integers({}) : concat(parts, 0);
}

Term Term::size(int64_t axis) const { return sizes().take(0, integers({axis})); }
Term Term::count_up() const { return integer(0).apply(Range{}, *this, integer(1)); }

Term Term::view(const Op& op, Term list) const {
  const Term general = apply(op, list);
  // Unknowns get new names in a copy of the graph, so an attribute must not hold one.
  const bool is_proved = !has_unknown(general.shape()) && product(general.shape()) == product(shape());
  if (!is_proved || general.value->constant) return general;
  return general.shape() == shape() ? *this : reshape(general.shape());
}

Term Term::reshape_to(const std::vector<Size>& sizes) const { return view(ReshapeAs{}, list(sizes)); }

Term Term::transpose(Index perm) const {
  return perm == axes_between(0, rank()) ? *this : apply(Transpose{std::move(perm)});
}

Term Term::move_axis(int64_t from, int64_t to) const {
  Index perm = axes_between(0, rank());
  perm.erase(perm.begin() + checked_axis(from, rank()));
  perm.insert(perm.begin() + checked_axis(to, rank()), checked_axis(from, rank()));
  return transpose(perm);
}

Term Term::slice(int64_t axis, const Size& start, const Size& end, int64_t step) const {
  return with(graph->add(
      Slice{}, {value, list({start}).value, list({end}).value, integers({axis}).value, integers({step}).value}));
}

Term Term::columns(int64_t start, int64_t end) const { return slice(-1, start, end); }
Term Term::reversed(int64_t axis) const { return slice(axis, -1, INT64_MIN, -1); }

Index axes_between(int64_t first, int64_t end) {
  Index axes(std::max<int64_t>(end - first, 0));
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

Term concat(const Terms& parts, int64_t axis) {
  Values values;
  for (const Term& part : parts) values.push_back(part.value);
  return parts.size() == 1 ? parts[0] : parts.at(0).with(parts[0].graph->add(Concat{axis}, values));
}

Term as_matrix(Term x) { return x.reshape({product({x.shape().begin(), x.shape().end() - 1}), x.width()}); }

}  // namespace planish
