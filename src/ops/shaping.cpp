#include "ops/shaping.h"

#include <cmath>

#include "ops/checks.h"
#include "ops/gradient.h"
#include "ops/numbers.h"

namespace planish {
namespace {

TensorType viewed_as(const TensorType& source, Shape shape) {
  TensorType result{source.dtype, std::move(shape)};
  if (result.integer_count() == std::ssize(source.integers)) result.integers = source.integers;
  return result;
}

Dim checked_size(const std::optional<Dim>& size) {
  require(!size || size->known().value_or(0) >= 0, "a size is negative");
  return size && size->is_never_negative() ? *size : Dim::unknown();
}

// Large integers are subtracted before they become doubles, which could not tell them apart.
double steps_of_range(OperandTypes in) {
  double steps = 0;
  with_numbers(in[0]->dtype, [&]<class Number>(Number) {
    const auto number = [&](size_t operand) {
      return load<Number>({const_cast<void*>(in[operand]->elements), in[operand]->dtype, {}})[0];
    };
    steps = static_cast<double>(number(1) - number(0)) / static_cast<double>(number(2));
  });
  return steps;
}

}  // namespace

void ViewOperator::gradient(Backward& pass) const { pass.give(0, pass.seed()); }

TensorType Reshape::infer(OperandTypes in) const {
  require(product(shape) == product(in[0]->shape), "the new shape must have as many elements as the old");
  return viewed_as(*in[0], shape);
}

TensorType ReshapeAs::infer(OperandTypes in) const {
  const Integers sizes = listed(*in[1]);
  require(std::ranges::count(sizes, Dim(-1)) <= 1, "only one size may be -1");
  Shape shape;
  for (const std::optional<Dim>& size : sizes) {
    const bool keeps = zero_keeps && size == Dim(0);
    require(!keeps || shape.size() < in[0]->shape.size(), "a size of 0 stands for an axis that does not exist");
    shape.push_back(keeps ? in[0]->shape[shape.size()] : size == Dim(-1) ? 1 : checked_size(size));
  }
  const Dim total = product(in[0]->shape);
  const char* need = "the new shape must have as many elements as the old";
  if (const auto rest = std::ranges::find(sizes, Dim(-1)); rest != sizes.end()) {
    const std::optional<Dim> quotient = total.divided_by(product(shape));
    require(quotient || !total.known() || !product(shape).known(), need);
    shape[rest - sizes.begin()] = quotient ? *quotient : Dim::unknown();
  }
  same_length(product(shape), total, need);
  return viewed_as(*in[0], shape);
}

TensorType Squeeze::infer(OperandTypes in) const {
  const auto axes = listed_axes(*in[1], in[0]->rank());
  if (!axes) return {in[0]->dtype, unknown_shape(in[0]->rank() - *in[1]->integer_count())};
  Shape shape;
  for (int64_t axis = 0; axis < in[0]->rank(); ++axis) {
    if (std::ranges::count(*axes, axis))
      same_length(in[0]->shape[axis], 1, "only an axis of length 1 can be removed");
    else
      shape.push_back(in[0]->shape[axis]);
  }
  return viewed_as(*in[0], shape);
}

TensorType Unsqueeze::infer(OperandTypes in) const {
  const int64_t rank = in[0]->rank() + std::ssize(listed(*in[1]));
  const auto axes = listed_axes(*in[1], rank);
  if (!axes) return {in[0]->dtype, unknown_shape(rank)};
  Shape shape;
  for (int64_t axis = 0, source = 0; axis < rank; ++axis)
    shape.push_back(std::ranges::count(*axes, axis) ? 1 : in[0]->shape[source++]);
  return viewed_as(*in[0], shape);
}

TensorType Sizes::infer(OperandTypes in) const {
  return {.dtype = DType::i64, .shape = {in[0]->rank()}, .integers = {in[0]->shape.begin(), in[0]->shape.end()}};
}

TensorType Expand::infer(OperandTypes in) const {
  Shape sizes;
  for (const std::optional<Dim>& size : listed(*in[1])) sizes.push_back(checked_size(size));
  return viewed_as(*in[0], broadcast(in[0]->shape, sizes));
}

void Expand::evaluate(Views in, Views out) const {
  copy_strided(in[0], 0, broadcast_strides(in[0].shape, out[0].shape.size()), out[0]);
}

void Expand::gradient(Backward& pass) const { pass.give_summed(0, pass.seed()); }

TensorType Range::infer(OperandTypes in) const {
  for (const TensorType* operand : in)
    require(operand->dtype == in[0]->dtype && product(operand->shape) == 1, "it takes three numbers of one dtype");
  if (std::ranges::all_of(in, &TensorType::elements)) {
    const double count = std::ceil(steps_of_range(in));
    require(std::isfinite(count) && count <= kMaxElements, "the range has no end");
    return {in[0]->dtype, {static_cast<int64_t>(std::max(count, 0.0))}};
  }
  const auto is_known = [](const TensorType* operand) { return !operand->integers.empty() && operand->integers[0]; };
  if (!std::ranges::all_of(in, is_known) || in[2]->integers[0] != Dim(1)) return {in[0]->dtype, unknown_shape(1)};
  const Dim count = *in[1]->integers[0] - *in[0]->integers[0];
  return {in[0]->dtype, {count.is_never_negative() ? count : Dim::unknown()}};
}

void Range::evaluate(Views in, Views out) const {
  with_numbers(out[0].dtype, [&]<class Number>(Number) {
    const Number start = load<Number>(in[0])[0];
    const Number step = load<Number>(in[2])[0];
    std::vector<Number> numbers(out[0].size());
    for (size_t i = 0; i < numbers.size(); ++i) numbers[i] = start + static_cast<Number>(i) * step;
    store(numbers, out[0]);
  });
}

}  // namespace planish
