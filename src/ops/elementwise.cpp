#include "ops/elementwise.h"

#include <random>

#include "ops/gradient.h"

namespace planish {
namespace {

// Arithmetic on larger numbers might wrap, which a Dim cannot.
bool is_modest(const std::optional<Dim>& dim) {
  return dim && dim->known().value_or(0) >= INT32_MIN && dim->known().value_or(0) <= INT32_MAX;
}

std::optional<Dim> element_at(const TensorType& operand, int64_t index) {
  if (operand.integers.empty()) return std::nullopt;
  return operand.integers[operand.integers.size() == 1 ? 0 : index];
}

// What exporters do with the sizes of a tensor on their way to a Reshape or an Expand.
std::optional<Dim> on_sizes(std::string_view function, const Dim& a, const Dim& b) {
  if (function == "Add") return a + b;
  if (function == "Sub") return a - b;
  if (function == "Mul") return a * b;
  if (function == "Div") return a.divided_by(b);
  if (function != "Equal") return std::nullopt;
  if (a == b) return 1;
  const bool differ = (a - b - 1).is_never_negative() || (b - a - 1).is_never_negative();
  return differ ? std::optional<Dim>(0) : std::nullopt;
}

}  // namespace

OpTraits Elementwise::traits() const {
  return {.required = function_->kind == ScalarFunction::unary ? 1 : 2,
          .commutative = function_->kind == ScalarFunction::commutative,
          .row_wise = true};
}

TensorType Elementwise::infer(OperandTypes in) const {
  function_->check(in[0]->dtype);
  require(in[0]->dtype == in.back()->dtype, "the operands must have one dtype");
  TensorType result{function_->gives_bool ? DType::boolean : in[0]->dtype, broadcast(in[0]->shape, in.back()->shape)};
  if (in[0]->dtype == DType::boolean) return result;
  for (int64_t index = 0; index < result.integer_count().value_or(0); ++index) {
    const std::optional<Dim> a = element_at(*in[0], index);
    const std::optional<Dim> b = element_at(*in.back(), index);
    const std::optional<Dim> value = is_modest(a) && is_modest(b) ? on_sizes(name(), *a, *b) : std::nullopt;
    result.integers.push_back(is_modest(value) ? value : std::nullopt);
  }
  return result;
}

void Elementwise::evaluate(Views in, Views out) const {
  with_numbers(in[0].dtype, [&]<class Number>(Number) {
    const auto spread = [&](const TensorView& operand) {
      if (operand.size() == out[0].size() || operand.size() == 1) return load<Number>(operand);
      return load<Number>(TensorView(broadcast_to(operand, out[0].shape)));
    };
    const std::vector<Number> a = spread(in[0]);
    const std::vector<Number> b = in.size() > 1 ? spread(in[1]) : std::vector<Number>(1);
    std::vector<Number> results(out[0].size());
    for (size_t i = 0; i < results.size(); ++i)
      results[i] = (*function_)(a[a.size() > 1 ? i : 0], b[b.size() > 1 ? i : 0]);
    store(results, out[0]);
  });
}

TensorType Where::infer(OperandTypes in) const {
  require(in[0]->dtype == DType::boolean && in[1]->dtype == in[2]->dtype,
          "it takes bool and two operands of one dtype");
  TensorType result{in[1]->dtype, broadcast(in[0]->shape, broadcast(in[1]->shape, in[2]->shape))};
  for (int64_t index = 0; index < result.integer_count().value_or(0); ++index) {
    const std::optional<Dim> choice = element_at(*in[0], index);
    result.integers.push_back(choice ? element_at(*in[*choice == 0 ? 2 : 1], index) : std::nullopt);
  }
  return result;
}

void Where::evaluate(Views in, Views out) const {
  const Tensor choices = broadcast_to(in[0], out[0].shape);
  const Tensor if_true = broadcast_to(in[1], out[0].shape);
  copy_strided(in[2], 0, broadcast_strides(in[2].shape, out[0].shape.size()), out[0]);
  for (int64_t i = 0; const uint8_t choice : choices.values<uint8_t>()) {
    if (choice) copy_elements(TensorView(if_true), i, out[0], i, 1);
    ++i;
  }
}

void Where::gradient(Backward& pass) const {
  const Term zero = pass.seed().scalar(0);
  pass.give_summed(1, pass.in(0).choose(pass.seed(), zero));
  pass.give_summed(2, pass.in(0).choose(zero, pass.seed()));
}

TensorType Cast::infer(OperandTypes in) const {
  TensorType result{to, in[0]->shape};
  if (to == DType::i64 || to == DType::i32)
    for (const std::optional<Dim>& value : in[0]->integers)
      result.integers.push_back(is_modest(value) ? value : std::nullopt);
  return result;
}

void Cast::gradient(Backward& pass) const { pass.give(0, pass.seed()); }

TensorType BitCast::infer(OperandTypes in) const {
  const auto fills_its_bytes = [](DType dtype) {
    return !is_narrow(dtype) || (is_float(dtype) && dtype != DType::f4e2m1);
  };
  require(size_of(to) == size_of(in[0]->dtype) && fills_its_bytes(to) && fills_its_bytes(in[0]->dtype),
          "planish needs both types to fill the same whole bytes");
  return {to, in[0]->shape};
}

TensorType Noise::infer(OperandTypes in) const {
  require(is_float(in[0]->dtype), "the operand must hold floats");
  return {in[0]->dtype, in[0]->shape};
}

void Noise::evaluate(Views, Views out) const {
  std::mt19937 random(std::random_device{}());
  std::vector<double> numbers(out[0].size());
  for (std::normal_distribution<double> normal; double& number : numbers) number = normal(random);
  store(numbers, out[0]);
}

}  // namespace planish
