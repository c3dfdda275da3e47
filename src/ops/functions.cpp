#include "ops/functions.h"

#include <cmath>

#include "base/error.h"

namespace planish {
namespace {

template <double (*kFunction)(double)>
double of_first(double x, double) {
  return kFunction(x);
}

Wide nonzero(Wide divisor) {
  if (divisor == 0) fail("an integer is divided by zero");
  return divisor;
}

Wide integer_power(Wide base, Wide exponent) {
  if (exponent < 0) return base == 1 || base == -1 ? integer_power(base, -exponent) : 0;
  Wide result = 1;
  for (; exponent > 0; exponent /= 2, base = times(base, base))
    if (exponent % 2) result = times(result, base);
  return result;
}

double floored_remainder(double a, double b) {
  const double rest = std::fmod(a, b);
  return rest == 0 ? std::copysign(0.0, b) : (rest < 0) != (b < 0) ? rest + b : rest;
}

Wide floored_integer_remainder(Wide a, Wide b) {
  const Wide rest = a % nonzero(b);
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

double log_add_exp(double a, double b) {
  if (std::isnan(a) || std::isnan(b)) return NAN;
  return (a > b ? a : b) + (a == b ? std::log(2.0) : std::log1p(std::exp(-std::abs(a - b))));
}

// One formula for floats and integers.
template <class Formula>
constexpr ScalarFunction for_all(std::string_view name, ScalarFunction::Kind kind, Formula, bool gives_bool = false) {
  return {name, kind, [](double a, double b) -> double { return Formula{}(a, b); },
          [](Wide a, Wide b) -> Wide { return Formula{}(a, b); }, gives_bool};
}

bool is_nan(double x) { return std::isnan(x); }
bool is_nan(Wide) { return false; }

std::vector<ScalarFunction> all_scalar_functions() {
  using enum ScalarFunction::Kind;
  return {
      {"Abs", unary, of_first<std::fabs>, [](Wide x, Wide) { return x < 0 ? -x : x; }},
      {"Acos", unary, of_first<std::acos>},
      {"Acosh", unary, of_first<std::acosh>},
      {"Asin", unary, of_first<std::asin>},
      {"Asinh", unary, of_first<std::asinh>},
      {"Atan", unary, of_first<std::atan>},
      {"Atanh", unary, of_first<std::atanh>},
      {"BitwiseNot", unary, nullptr, [](Wide x, Wide) { return ~x; }},
      {"Ceil", unary, of_first<std::ceil>},
      {"Cos", unary, of_first<std::cos>},
      {"Cosh", unary, of_first<std::cosh>},
      {"Erf", unary, of_first<std::erf>},
      {"Exp", unary, of_first<std::exp>},
      {"Expm1", unary, of_first<std::expm1>},
      {"Floor", unary, of_first<std::floor>},
      for_all(
          "IsNaN", unary, [](auto x, auto) { return is_nan(x); }, true),
      {"Log", unary, of_first<std::log>},
      {"Log1p", unary, of_first<std::log1p>},
      for_all("Neg", unary, [](auto x, auto) { return -x; }),
      for_all("Relu", unary, [](auto x, auto) { return x < 0 ? 0 : x; }),
      {"Round", unary, of_first<std::nearbyint>},
      {"Sigmoid", unary, [](double x, double) { return 1 / (1 + std::exp(-x)); }},
      for_all("Sign", unary, [](auto x, auto) { return x > 0   ? 1
                                                       : x < 0 ? -1
                                                               : x; }),
      {"Sin", unary, of_first<std::sin>},
      {"Sinh", unary, of_first<std::sinh>},
      {"Softplus", unary, [](double x, double) { return log_add_exp(x, 0); }},
      {"Sqrt", unary, of_first<std::sqrt>},
      {"Tan", unary, of_first<std::tan>},
      {"Tanh", unary, of_first<std::tanh>},

      for_all("Add", commutative, [](auto a, auto b) { return a + b; }),
      for_all("Sub", binary, [](auto a, auto b) { return a - b; }),
      for_all("Mul", commutative, [](auto a, auto b) { return times(a, b); }),
      {"Div", binary, [](double a, double b) { return a / b; }, [](Wide a, Wide b) { return a / nonzero(b); }},
      {"Mod", binary, floored_remainder, floored_integer_remainder},
      {"Fmod", binary, [](double a, double b) { return std::fmod(a, b); },
       [](Wide a, Wide b) { return a % nonzero(b); }},
      {"Pow", binary, [](double a, double b) { return std::pow(a, b); }, integer_power},
      {"LogAddExp", commutative, log_add_exp},
      for_all("Max", commutative, [](auto a, auto b) { return a > b || is_nan(a) ? a : b; }),
      for_all("Min", commutative, [](auto a, auto b) { return a < b || is_nan(a) ? a : b; }),
      for_all(
          "Equal", commutative, [](auto a, auto b) { return a == b; }, true),
      for_all(
          "Less", binary, [](auto a, auto b) { return a < b; }, true),
      for_all(
          "LessOrEqual", binary, [](auto a, auto b) { return a <= b; }, true),
      // These three serve bool too.
      {"And", commutative, nullptr, [](Wide a, Wide b) { return a & b; }},
      {"Or", commutative, nullptr, [](Wide a, Wide b) { return a | b; }},
      {"Xor", commutative, nullptr, [](Wide a, Wide b) { return a ^ b; }},
      {"ShiftLeft", binary, nullptr,
       [](Wide a, Wide b) -> Wide { return b < 0 || b > 63 ? 0 : times(a, Wide{1} << b); }},
      {"ShiftRight", binary, nullptr, [](Wide a, Wide b) { return a >> (b < 0 || b > 63 ? 64 : b); }},
  };
}

}  // namespace

void ScalarFunction::check(DType dtype) const {
  if (is_float(dtype) ? !on_floats : !on_integers) fail("{} is not defined for {}", name, name_of(dtype));
}

const ScalarFunction& scalar_function(std::string_view name) {
  static const std::vector<ScalarFunction> all = all_scalar_functions();
  const auto found = std::ranges::find(all, name, &ScalarFunction::name);
  if (found == all.end()) fail("unknown function '{}'", name);
  return *found;
}

}  // namespace planish
