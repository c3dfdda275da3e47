#include "backends/cpu/element_loops.h"

#include <cmath>

#include "backends/cpu/kernels.h"
#include "base/error.h"

namespace planish::cpu {
namespace {

template <class T>
constexpr DType kDTypeOf = std::is_same_v<T, float>     ? DType::f32
                           : std::is_same_v<T, int64_t> ? DType::i64
                           : std::is_same_v<T, int32_t> ? DType::i32
                                                        : DType::boolean;

template <class T, class Formula>
ElementLoop unary_loop(std::string_view name, Formula) {
  return {name, kDTypeOf<T>, [](const Stretch& s) {
            const auto* a = static_cast<const T*>(s.a);
            std::transform(a, a + s.count, static_cast<std::invoke_result_t<Formula, T>*>(s.y), Formula{});
          }};
}

template <class T, class Formula>
ElementLoop binary_loop(std::string_view name, Formula) {
  return {name, kDTypeOf<T>, [](const Stretch& s) {
            const auto* a = static_cast<const T*>(s.a);
            const auto* b = static_cast<const T*>(s.b);
            auto* y = static_cast<std::invoke_result_t<Formula, T, T>*>(s.y);
            if (!s.b_advances)
              std::transform(a, a + s.count, y, [still = *b](T value) { return Formula{}(value, still); });
            else if (!s.a_advances)
              std::transform(b, b + s.count, y, [still = *a](T value) { return Formula{}(still, value); });
            else
              std::transform(a, a + s.count, b, y, Formula{});
          }};
}

template <Curve kCurve>
ElementLoop curve_loop(std::string_view name) {
  return {name, DType::f32, [](const Stretch& s) {
            s.isa.apply_curve(kCurve, static_cast<const float*>(s.a), s.count, static_cast<float*>(s.y));
          }};
}

template <class T>
std::vector<ElementLoop> comparison_loops() {
  return {binary_loop<T>("Equal", [](T a, T b) { return a == b; }),
          binary_loop<T>("Less", [](T a, T b) { return a < b; }),
          binary_loop<T>("LessOrEqual", [](T a, T b) { return a <= b; })};
}

std::vector<ElementLoop> float_loops() {
  return {
      curve_loop<Curve::exp>("Exp"),
      curve_loop<Curve::sigmoid>("Sigmoid"),
      curve_loop<Curve::tanh>("Tanh"),
      unary_loop<float>("Abs", [](float x) { return std::abs(x); }),
      unary_loop<float>("Ceil", [](float x) { return std::ceil(x); }),
      unary_loop<float>("Cos", [](float x) { return std::cos(x); }),
      unary_loop<float>("Erf", [](float x) { return std::erf(x); }),
      unary_loop<float>("Expm1", [](float x) { return std::expm1(x); }),
      unary_loop<float>("Floor", [](float x) { return std::floor(x); }),
      unary_loop<float>("IsNaN", [](float x) { return std::isnan(x); }),
      unary_loop<float>("Log", [](float x) { return std::log(x); }),
      unary_loop<float>("Neg", [](float x) { return -x; }),
      unary_loop<float>("Relu", [](float x) { return x < 0 ? 0 : x; }),
      unary_loop<float>("Round", [](float x) { return std::rint(x); }),
      unary_loop<float>("Sin", [](float x) { return std::sin(x); }),
      unary_loop<float>("Softplus", [](float x) { return std::max(x, 0.0F) + std::log1p(std::exp(-std::abs(x))); }),
      unary_loop<float>("Sqrt", [](float x) { return std::sqrt(x); }),
      binary_loop<float>("Add", [](float a, float b) { return a + b; }),
      binary_loop<float>("Sub", [](float a, float b) { return a - b; }),
      binary_loop<float>("Mul", [](float a, float b) { return a * b; }),
      binary_loop<float>("Div", [](float a, float b) { return a / b; }),
      binary_loop<float>("Pow", [](float a, float b) { return b == 2 ? a * a : std::pow(a, b); }),
      binary_loop<float>("Max", [](float a, float b) { return larger(a, b); }),
      binary_loop<float>("Min", [](float a, float b) { return smaller(a, b); }),
  };
}

template <class T>
std::vector<ElementLoop> integer_loops() {
  using Bits = std::make_unsigned_t<T>;  // whose arithmetic wraps
  return {
      unary_loop<T>("Abs", [](T x) -> T { return x < 0 ? -static_cast<Bits>(x) : x; }),
      unary_loop<T>("Neg", [](T x) -> T { return -static_cast<Bits>(x); }),
      binary_loop<T>("Add", [](T a, T b) -> T { return static_cast<Bits>(a) + b; }),
      binary_loop<T>("Sub", [](T a, T b) -> T { return static_cast<Bits>(a) - b; }),
      binary_loop<T>("Mul", [](T a, T b) -> T { return static_cast<Bits>(a) * b; }),
      binary_loop<T>("Div",
                     [](T a, T b) -> T {
                       if (b == 0) fail("an integer is divided by zero");
                       return b == -1 ? -static_cast<Bits>(a) : a / b;
                     }),
      binary_loop<T>("Max", [](T a, T b) { return std::max(a, b); }),
      binary_loop<T>("Min", [](T a, T b) { return std::min(a, b); }),
  };
}

// A file may hold any byte for true.
std::vector<ElementLoop> truth_loops() {
  return {binary_loop<uint8_t>("And", [](uint8_t a, uint8_t b) { return std::min(a, b) != 0; }),
          binary_loop<uint8_t>("Or", [](uint8_t a, uint8_t b) { return std::max(a, b) != 0; }),
          binary_loop<uint8_t>("Xor", [](uint8_t a, uint8_t b) { return (a == 0) != (b == 0); }),
          binary_loop<uint8_t>("Equal", [](uint8_t a, uint8_t b) { return (a == 0) == (b == 0); })};
}

}  // namespace

const std::vector<ElementLoop>& element_loops() {
  static const std::vector<ElementLoop> loops = [] {
    std::vector<ElementLoop> all;
    for (const auto& list :
         {float_loops(), comparison_loops<float>(), integer_loops<int64_t>(), comparison_loops<int64_t>(),
          integer_loops<int32_t>(), comparison_loops<int32_t>(), truth_loops()})
      all.insert(all.end(), list.begin(), list.end());
    return all;
  }();
  return loops;
}

const ElementLoop* find_element_loop(std::string_view function, DType dtype) {
  for (const ElementLoop& loop : element_loops())
    if (loop.dtype == dtype && loop.function == function) return &loop;
  return nullptr;
}

bool has_f32_loop(std::string_view function) { return find_element_loop(function, DType::f32) != nullptr; }

}  // namespace planish::cpu
