#pragma once

// Loops over one row of floats.

#include "backends/cpu/isa/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace planish::cpu {
namespace {

/// The sum of `term(tag, index)` over a row.
template <class Term>
HWY_INLINE float row_sum(int64_t n, const Term& term) {
  const Floats d;
  FloatVector even = hn::Zero(d);
  FloatVector odd = hn::Zero(d);
  int64_t i = 0;
  for (; i + 2 * kLanes <= n; i += 2 * kLanes) {
    even += term(d, i);
    odd += term(d, i + kLanes);
  }
  float sum = lane_sum(d, even + odd);
  for (; i < n; ++i) sum += hn::GetLane(term(OneFloat{}, i));
  return sum;
}

void normalize(const float* x, const float* gain, const float* bias, float epsilon, bool centre, int64_t n, float* y) {
  const auto count = static_cast<float>(n);
  const float mean = centre ? row_sum(n, [=](auto d, int64_t i) HWY_ATTR { return hn::LoadU(d, x + i); }) / count : 0;
  const float squares = row_sum(n, [=](auto d, int64_t i) HWY_ATTR {
    const auto centred = hn::LoadU(d, x + i) - hn::Set(d, mean);
    return centred * centred;
  });
  const float scale = 1 / std::sqrt(squares / count + epsilon);
  for_lanes(n, [=](auto d, int64_t i) HWY_ATTR {
    const auto unit = (hn::LoadU(d, x + i) - hn::Set(d, mean)) * hn::Set(d, scale);
    hn::StoreU(hn::MulAdd(unit, hn::LoadU(d, gain + i), bias ? hn::LoadU(d, bias + i) : hn::Zero(d)), d, y + i);
  });
}

void scale_shift(const float* x, const float* scale, const float* shift, int64_t n, float* y) {
  for_lanes(n, [=](auto d, int64_t i) HWY_ATTR {
    auto value = hn::LoadU(d, x + i);
    if (scale) value *= hn::LoadU(d, scale + i);
    if (shift) value += hn::LoadU(d, shift + i);
    hn::StoreU(value, d, y + i);
  });
}

void scale_by(const float* x, float factor, const float* shift, int64_t n, float* y) {
  for_lanes(n, [=](auto d, int64_t i) HWY_ATTR {
    const auto value = hn::LoadU(d, x + i) * hn::Set(d, factor);
    hn::StoreU(shift ? value + hn::LoadU(d, shift + i) : value, d, y + i);
  });
}

// Beyond this an exponential changes no sum, and stopping here keeps denormals out.
constexpr float kExpLimit = 60;

template <class D, class V>
HWY_INLINE V silu_of(D d, V x) {
  // Times zero, so that -infinity ends as the NaN of the definition.
  const V kept = hn::IfThenElse(x < hn::Set(d, -kExpLimit), x * hn::Zero(d), x);
  return kept / (hn::Set(d, 1.0F) + bounded_exp(d, hn::Neg(hn::Min(kept, hn::Set(d, kExpLimit)))));
}

// A GELU is x times a distribution function, and the eighth root of its tail is nearly a polynomial. Before
// rounding, these minimax fits leave the exact one within 1e-8 and that with tanh within 2e-7.
constexpr std::array kNormalTailRoot{-2.88223532e-7F, 7.36585571e-6F,  -5.95748279e-5F, 3.21554071e-5F, 1.50812441e-3F,
                                     -6.75666321e-4F, -3.19261439e-2F, -9.14578736e-2F, 0.917004043F};
constexpr std::array kTanhTailRoot{2.69683653e-7F, -7.76679008e-6F, 7.33051493e-5F,  -2.97114137e-4F, 3.65402491e-4F,
                                   1.26815983e-3F, -4.69197548e-4F, -3.19534950e-2F, -9.14559960e-2F, 0.917004043F};

template <class D, class V, size_t kTerms>
HWY_INLINE V gelu_of(D d, V x, const std::array<float, kTerms>& tail_root, float reach) {
  const V distance = hn::Min(hn::Abs(x), hn::Set(d, reach));
  V tail = hn::Set(d, tail_root[0]);
  PLANISH_UNROLL
  for (size_t term = 1; term < kTerms; ++term) tail = hn::MulAdd(tail, distance, hn::Set(d, tail_root[term]));
  PLANISH_UNROLL
  for (int squaring = 0; squaring < 3; ++squaring) tail *= tail;
  // Times zero, so that -infinity ends as the NaN of the definition.
  return hn::NegMulAdd(distance, tail, hn::IfThenElse(x < hn::Zero(d), x * hn::Zero(d), x));
}

template <class Function>
HWY_INLINE void map_row(const float* x, int64_t n, float* y, const Function& function) {
  for_lanes(n, [=](auto d, int64_t i) HWY_ATTR { hn::StoreU(function(d, hn::LoadU(d, x + i)), d, y + i); });
}

/// Calls `body` with the activation as a function of a tag and a vector.
template <class Body>
HWY_INLINE void with_activation(ActivationKind kind, const Body& body) {
  switch (kind) {
    case ActivationKind::identity:
      return body([](auto, auto v) HWY_ATTR { return v; });
    case ActivationKind::relu:
      return body([](auto d, auto v) HWY_ATTR { return hn::IfThenZeroElse(v < hn::Zero(d), v); });
    case ActivationKind::silu:
      return body([](auto d, auto v) HWY_ATTR { return silu_of(d, v); });
    case ActivationKind::gelu:
      return body([](auto d, auto v) HWY_ATTR { return gelu_of(d, v, kNormalTailRoot, 6); });
    case ActivationKind::gelu_tanh:
      return body([](auto d, auto v) HWY_ATTR { return gelu_of(d, v, kTanhTailRoot, 5.5F); });
  }
}

void activate(ActivationKind kind, const float* x, int64_t n, float* y) {
  with_activation(kind, [=](auto function) HWY_ATTR { map_row(x, n, y, function); });
}

void finish_rows(ConstRows sums, int64_t rows, int64_t width, const Finish& finish, FloatRows y) {
  with_activation(finish.activation, [=](auto function) HWY_ATTR {
    const bool is_bounded = finish.bounds != Bounds{};
    for (int64_t row = 0; row < rows; ++row) {
      const Finish f = finish.from(row, 0);
      for_lanes(width, [=](auto d, int64_t i) HWY_ATTR {
        auto value = hn::LoadU(d, sums.row(row) + i);
        if (f.scales) value *= hn::LoadU(d, f.scales + i);
        if (f.bias) value += hn::LoadU(d, f.bias + i);
        if (f.before.data) value += hn::LoadU(d, f.before.data + i);
        value = function(d, value);
        if (is_bounded) value = bounded(d, value, f.bounds);
        if (f.gates.data) value *= hn::LoadU(d, f.gates.data + i);
        if (f.after.data) value += hn::LoadU(d, f.after.data + i);
        hn::StoreU(value, d, y.row(row) + i);
      });
    }
  });
}

/// Squaring e^(x/2) lets the result overflow and underflow as it should.
template <class D, class V>
HWY_INLINE V full_exp(D d, V x) {
  const V root = bounded_exp(d, hn::Min(hn::Max(x * hn::Set(d, 0.5F), hn::Set(d, -kExpLimit)), hn::Set(d, kExpLimit)));
  return hn::IfThenElse(hn::IsNaN(x), x, root * root);
}

template <class D, class V>
HWY_INLINE V tanh_of(D d, V x) {
  const V one = hn::Set(d, 1.0F);
  const V far = hn::CopySign(one - hn::Set(d, 2.0F) / (full_exp(d, hn::Abs(x + x)) + one), x);
  // Near 0 that difference cancels. Below 0.3 the Taylor series is good to the last place.
  V series = hn::Set(d, 62.0F / 2835);
  PLANISH_UNROLL
  for (const float factor : {-17.0F / 315, 2.0F / 15, -1.0F / 3, 1.0F})
    series = hn::MulAdd(series, x * x, hn::Set(d, factor));
  return hn::IfThenElse(hn::Abs(x) < hn::Set(d, 0.3F), x * series, far);
}

void apply_curve(Curve curve, const float* x, int64_t n, float* y) {
  switch (curve) {
    case Curve::exp:
      return map_row(x, n, y, [](auto d, auto v) HWY_ATTR { return full_exp(d, v); });
    case Curve::sigmoid:
      return map_row(x, n, y, [](auto d, auto v) HWY_ATTR {
        return hn::Set(d, 1.0F) / (hn::Set(d, 1.0F) + full_exp(d, hn::Neg(v)));
      });
    case Curve::tanh:
      return map_row(x, n, y, [](auto d, auto v) HWY_ATTR { return tanh_of(d, v); });
  }
}

// Short sums in f32 keep the error from growing with the length.
double sum_of(const float* x, int64_t n) {
  constexpr int64_t kBlock = 32 * kLanes;
  double sum = 0;
  for (int64_t first = 0; first < n; first += kBlock)
    sum +=
        row_sum(std::min(kBlock, n - first), [=](auto d, int64_t i) HWY_ATTR { return hn::LoadU(d, x + first + i); });
  return sum;
}

Extremes extremes(const float* x, int64_t n) {
  const Floats d;
  FloatVector lowest = hn::Set(d, INFINITY);
  FloatVector highest = hn::Set(d, -INFINITY);
  auto is_nan = hn::IsNaN(lowest);
  for_lanes(n, [&](auto tag, int64_t i) HWY_ATTR {
    const FloatVector value = std::is_same_v<decltype(tag), Floats> ? hn::LoadU(d, x + i) : hn::Set(d, x[i]);
    lowest = hn::Min(lowest, value);
    highest = hn::Max(highest, value);
    is_nan = hn::Or(is_nan, hn::IsNaN(value));
  });
  if (!hn::AllFalse(d, is_nan)) return {NAN, NAN};
  float lanes[2][kLanes];
  hn::StoreU(lowest, d, lanes[0]);
  hn::StoreU(highest, d, lanes[1]);
  return {std::ranges::min(lanes[0]), std::ranges::max(lanes[1])};
}

void sum_taps(const Taps& shared, int64_t n, float* y) {
  const Taps taps = shared;  // a copy cannot alias the results
  for_lanes(n, [=](auto d, int64_t i) HWY_ATTR {
    auto sum = hn::Set(d, taps.bias);
    for (int64_t tap = 0; tap < taps.count; ++tap)
      sum = hn::MulAdd(hn::Set(d, taps.weights[tap]), hn::LoadU(d, taps.x + taps.offsets[tap] + i), sum);
    hn::StoreU(sum, d, y + i);
  });
}

// The rounds of the transform that pair lanes of one vector. The smallest block is eight wide.
HWY_INLINE auto rotate_lanes(hn::Vec<EightFloats> v) {
#if HWY_TARGET != HWY_SCALAR
  static constexpr float kSigns[3][8] = {
      {1, -1, 1, -1, 1, -1, 1, -1}, {1, 1, -1, -1, 1, 1, -1, -1}, {1, 1, 1, 1, -1, -1, -1, -1}};
  const EightFloats d;
  v = hn::MulAdd(v, hn::LoadU(d, kSigns[0]), hn::Shuffle2301(v));
  v = hn::MulAdd(v, hn::LoadU(d, kSigns[1]), hn::Shuffle1032(v));
  if constexpr (kLanes >= 8) v = hn::MulAdd(v, hn::LoadU(d, kSigns[2]), hn::SwapAdjacentBlocks(v));
#endif
  return v;
}

// The rounds that pair elements from `reach` apart, which is at least a vector, to `kCount / 2` times that.
template <int kCount, class D, class Load>
HWY_INLINE void rotate_vectors(D d, float* x, int64_t n, int64_t reach, const Load& load) {
  for (int64_t index = 0; index < n / kCount; index += hn::MaxLanes(d)) {
    float* first = x + index + (index & -reach) * (kCount - 1);
    hn::Vec<D> v[kCount];
    PLANISH_UNROLL
    for (int i = 0; i < kCount; ++i) v[i] = load(first + i * reach);
    PLANISH_UNROLL
    for (int apart = 1; apart < kCount; apart *= 2) {
      PLANISH_UNROLL
      for (int i = 0; i < kCount; ++i) {
        if (i & apart) continue;
        const auto difference = v[i] - v[i + apart];
        v[i] += v[i + apart];
        v[i + apart] = difference;
      }
    }
    PLANISH_UNROLL
    for (int i = 0; i < kCount; ++i) hn::StoreU(v[i], d, first + i * reach);
  }
}

void rotate(float* x, int64_t n, int64_t block) {
  const EightFloats d;
  constexpr int64_t kStep = hn::MaxLanes(EightFloats{});
  const auto scale = hn::Set(d, 1 / std::sqrt(static_cast<float>(block)));
  const auto begun = [&](const float* from) HWY_ATTR { return rotate_lanes(hn::LoadU(d, from) * scale); };
  const auto loaded = [&](const float* from) HWY_ATTR { return hn::LoadU(d, from); };
  int64_t reach = block >= 8 * kStep ? 8 * kStep : kStep;
  reach > kStep ? rotate_vectors<8>(d, x, n, kStep, begun) : rotate_vectors<1>(d, x, n, kStep, begun);
  for (; 4 * reach <= block; reach *= 4) rotate_vectors<4>(d, x, n, reach, loaded);
  if (reach < block) rotate_vectors<2>(d, x, n, reach, loaded);
}

void rope(const float* x, const float* table, int64_t head_size, int64_t n, float* y) {
  const int64_t half = head_size / 2;
  for (int64_t head = 0; head < n; head += head_size) {
    for_lanes(half, [=](auto d, int64_t i) HWY_ATTR {
      const auto first = hn::LoadU(d, x + head + i);
      const auto second = hn::LoadU(d, x + head + half + i);
      const auto cos = hn::LoadU(d, table + i);
      const auto sin = hn::LoadU(d, table + half + i);
      hn::StoreU(hn::NegMulAdd(second, sin, first * cos), d, y + head + i);
      hn::StoreU(hn::MulAdd(first, sin, second * cos), d, y + head + half + i);
    });
  }
}

void to_half(const float* x, int64_t n, Half* y) {
  int64_t i = 0;
#if PLANISH_AVX2_OR_WIDER  // Highway's emulation elsewhere truncates
  const hn::Rebind<hwy::float16_t, Floats> halves;
  for (; i + kLanes <= n; i += kLanes)
    hn::StoreU(hn::DemoteTo(halves, hn::LoadU(Floats{}, x + i)), halves, reinterpret_cast<hwy::float16_t*>(y + i));
#endif
  for (; i < n; ++i) y[i] = Half(x[i]);
}

SoftmaxState softmax_step(float* scores, int64_t n, float reach) {
  const Floats d;
  FloatVector peaks = hn::Set(d, std::numeric_limits<float>::lowest());
  for (int64_t i = 0; i < n; i += kLanes) peaks = hn::Max(peaks, hn::LoadU(d, scores + i));
  peaks = hn::MaxOfLanes(d, peaks);
  const auto weight_of = [=](FloatVector score) HWY_ATTR {
    const FloatVector floor = hn::Set(d, -reach);
    const FloatVector below = score - peaks;
    const FloatVector weight = bounded_exp(d, hn::Max(below, floor));
    // A NaN fails both comparisons and is passed on.
    return hn::IfThenElse(below >= floor, weight, hn::IfThenZeroElse(below < floor, below));
  };
  FloatVector totals = hn::Zero(d);
  for (int64_t i = 0; i < n; i += kLanes) {
    const FloatVector weights = weight_of(hn::LoadU(d, scores + i));
    hn::StoreU(weights, d, scores + i);
    totals += weights;
  }
  return {hn::GetLane(peaks), lane_sum(d, totals)};
}

}  // namespace
}  // namespace planish::cpu
HWY_AFTER_NAMESPACE();
