#include "ops/checks.h"

namespace planish {

Dim same_length(const Dim& a, const Dim& b, const char* need) {
  require(!a.known() || !b.known() || a == b, need);
  return b.known() || (a.has_unknown() && !b.has_unknown()) ? b : a;
}

Shape unknown_shape(int64_t rank) {
  Shape shape(rank);
  for (Dim& dim : shape) dim = Dim::unknown();
  return shape;
}

Integers listed(const TensorType& list) {
  require(list.dtype == DType::i64 && list.integer_count(),
          "planish needs a list of sizes or axes to have a fixed length");
  return list.integers.empty() ? Integers(*list.integer_count()) : list.integers;
}

std::optional<std::vector<int64_t>> listed_axes(const TensorType& list, int64_t rank) {
  const Integers integers = listed(list);
  require(std::ssize(integers) <= rank, "there are too many axes");
  std::optional<std::vector<int64_t>> axes = fixed_integers(integers);
  if (!axes) return axes;
  for (int64_t& axis : *axes) axis = checked_axis(axis, rank);
  for (const int64_t axis : *axes) require(std::ranges::count(*axes, axis) == 1, "an axis is listed twice");
  return axes;
}

std::optional<Dim> only_element(const TensorType& type) {
  const Integers integers = listed(type);
  require(integers.size() == 1, "expected one number");
  return integers[0];
}

std::vector<double> known_numbers(const TensorType& type) {
  std::vector<double> numbers(element_count(fixed_shape(type.shape).value()));
  convert_elements(type.elements, type.dtype, numbers.data(), DType::f64, std::ssize(numbers));
  return numbers;
}

}  // namespace planish
