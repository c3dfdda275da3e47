// Kernels in which each result comes from a few single elements.

#include "backends/cuda/plugin/kernels/numbers.h"

namespace planish::cuda {
namespace {

/// The functions that have one formula for floats and integers.
template <class Number>
PLANISH_DEVICE Number ordered_result(Function function, Number a, Number b) {
  switch (function) {
    case Function::relu:
      return a < 0 ? 0 : a;
    case Function::sign:
      return a > 0 ? 1 : a < 0 ? -1 : a;
    case Function::max:
      return Larger{}(a, b);
    case Function::min:
      return Smaller{}(a, b);
    case Function::equal:
      return a == b;
    case Function::less:
      return a < b;
    case Function::less_or_equal:
      return a <= b;
    default:
      return a;
  }
}

PLANISH_DEVICE float float_result(Function function, float a, float b) {
  // clang-format off
  switch (function) {
    case Function::abs: return fabsf(a);
    case Function::ceil: return ceilf(a);
    case Function::cos: return cosf(a);
    case Function::erf: return erff(a);
    case Function::exp: return expf(a);
    case Function::expm1: return expm1f(a);
    case Function::floor: return floorf(a);
    case Function::is_nan: return std::isnan(a);
    case Function::log: return logf(a);
    case Function::log1p: return log1pf(a);
    case Function::neg: return -a;
    case Function::round: return rintf(a);
    case Function::sigmoid: return logistic(a);
    case Function::sin: return sinf(a);
    case Function::softplus: return Larger{}(a, 0.0F) + log1pf(expf(-fabsf(a)));
    case Function::sqrt: return sqrtf(a);
    case Function::tanh: return tanhf(a);
    case Function::silu: case Function::gelu: case Function::gelu_tanh: return activated(function, a);
    case Function::add: return a + b;
    case Function::sub: return a - b;
    case Function::mul: return a * b;
    case Function::div: return a / b;
    case Function::pow: return powf(a, b);
    default: return ordered_result(function, a, b);
  }
  // clang-format on
}

PLANISH_DEVICE int64_t integer_result(Function function, int64_t a, int64_t b, Fault* fault) {
  const auto wrapping = static_cast<uint64_t>(a);
  if (function == Function::div && b == 0) return fault->kind = Fault::kDivisionByZero;
  // clang-format off
  switch (function) {
    case Function::abs: return a < 0 ? 0 - wrapping : wrapping;
    case Function::neg: return 0 - wrapping;
    case Function::is_nan: return 0;
    case Function::add: return wrapping + b;
    case Function::sub: return wrapping - b;
    case Function::mul: return wrapping * b;
    case Function::div: return b == -1 ? 0 - wrapping : a / b;
    case Function::bit_and: return a & b;
    case Function::bit_or: return a | b;
    case Function::bit_xor: return a ^ b;
    default: return ordered_result(function, a, b);
  }
  // clang-format on
}

PLANISH_KERNEL(kThreads) map_floats(MapJob job) {
  for_each_element(job.operands.size, [&](int64_t place) {
    const auto at = offsets_at(job.operands, place);
    store_number(job.out, job.to, place,
                 float_result(job.function, load_float(job.a, job.from, at[0]), load_float(job.b, job.from, at[1])));
  });
}

PLANISH_KERNEL(kThreads) map_integers(MapJob job, Fault* fault) {
  for_each_element(job.operands.size, [&](int64_t place) {
    const auto at = offsets_at(job.operands, place);
    const int64_t a = load_integer(job.a, job.from, at[0]);
    store_number(job.out, job.to, place, integer_result(job.function, a, load_integer(job.b, job.from, at[1]), fault));
  });
}

template <class Word>
PLANISH_KERNEL(kThreads)
choose(ChooseJob job) {
  for_each_element(job.operands.size, [&](int64_t place) {
    const auto at = offsets_at(job.operands, place);
    static_cast<Word*>(job.out)[place] = job.choices[at[0]] ? static_cast<const Word*>(job.if_true)[at[1]]
                                                            : static_cast<const Word*>(job.if_false)[at[2]];
  });
}

PLANISH_KERNEL(kThreads) count_positions(PositionsJob job) {
  for_each_element(job.size, [&](int64_t place) { job.out[place] = job.first + place % job.length; });
}

PLANISH_KERNEL(kThreads) turn(RopeJob job) {
  for_each_element(job.rows * job.width, [&](int64_t place) {
    int64_t row = place;
    const int column = static_cast<int>(take_coordinate(row, job.width)) % job.head_size;
    const int half = job.turned / 2;
    const float* angle = job.table + row * job.turned + column;
    const float x = job.x[place];
    job.out[place] = column < half         ? x * angle[0] - job.x[place + half] * angle[half]
                     : column < job.turned ? x * angle[-half] + job.x[place - half] * angle[0]
                                           : x;
  });
}

}  // namespace

void enqueue(const Launcher& launcher, const MapJob& job) {
  if (holds_floats(job.from))
    start_on_elements(launcher, map_floats, job.operands.size, job);
  else
    start_on_elements(launcher, map_integers, job.operands.size, job, launcher.fault);
}

void enqueue(const Launcher& launcher, const ChooseJob& job) {
  with_word(job.element_bytes,
            [&](auto word) { start_on_elements(launcher, choose<decltype(word)>, job.operands.size, job); });
}

void enqueue(const Launcher& launcher, const PositionsJob& job) {
  start_on_elements(launcher, count_positions, job.size, job);
}

void enqueue(const Launcher& launcher, const RopeJob& job) {
  start_on_elements(launcher, turn, job.rows * job.width, job);
}

}  // namespace planish::cuda
