#pragma once

// Loops over the channels of channels-last images.

#include "backends/cpu/isa/vector-inl.h"
#include "backends/cpu/winograd.h"

HWY_BEFORE_NAMESPACE();
namespace planish::cpu {
namespace {

template <WindowRun::Join kJoin, int kPlaces>
HWY_INLINE void join_places(const WindowRun& run, const float* x, FloatRows y) {
  using enum WindowRun::Join;
  for_lanes(run.channels, [&](auto d, int64_t channel) HWY_ATTR {
    const auto start = kJoin == max ? hn::Set(d, -INFINITY) : run.bias ? hn::LoadU(d, run.bias + channel) : hn::Zero(d);
    hn::Vec<decltype(d)> joined[kPlaces];
    PLANISH_UNROLL
    for (auto& each : joined) each = start;
    for (const WindowRun::Tap& tap : run.taps) {
      const auto weight = kJoin == weighted_sum ? hn::LoadU(d, run.weights + tap.weight + channel) : start;
      PLANISH_UNROLL
      for (int place = 0; place < kPlaces; ++place) {
        const auto value = hn::LoadU(d, x + tap.input + channel + place * run.x_step);
        auto& each = joined[place];
        each = kJoin == weighted_sum ? hn::MulAdd(value, weight, each)
               : kJoin == sum        ? each + value
                                     : hn::IfThenElse(hn::Or(value > each, hn::IsNaN(value)), value, each);
      }
    }
    PLANISH_UNROLL
    for (int place = 0; place < kPlaces; ++place)
      hn::StoreU(kJoin == sum ? joined[place] * hn::Set(d, run.factor) : bounded(d, joined[place], run.bounds), d,
                 y.row(place) + channel);
  });
}

template <WindowRun::Join kJoin, int kPlaces = 6>
void join_run(const WindowRun& shared, int64_t place, FloatRows y) {
  const WindowRun run = shared;  // a copy cannot alias the results
  for (; place + kPlaces <= run.places; place += kPlaces)
    join_places<kJoin, kPlaces>(run, run.x + place * run.x_step, y.from(place));
  if constexpr (kPlaces > 1)
    if (place < run.places) join_run<kJoin, kPlaces / 3 + (kPlaces == 2)>(run, place, y);
}

void join_windows(const WindowRun& run, FloatRows y) {
  using enum WindowRun::Join;
  if (run.join == weighted_sum) return join_run<weighted_sum>(run, 0, y);
  run.join == sum ? join_run<sum>(run, 0, y) : join_run<max>(run, 0, y);
}

/// The weights stay in registers, and each column is loaded once for all the windows that hold it.
template <int kStride>
void slide_square_by(const SlidingSquare& shared, FloatRows y) {
  const SlidingSquare s = shared;  // a copy cannot alias the results
  alignas(kLineBytes) static constexpr float kZeros[kPanelWidth] = {};
  const auto first_reaching = [&](int64_t distance) { return ceil_div(std::max<int64_t>(distance, 0), kStride); };
  // Between these places, the columns that a step adds all lie inside.
  const int64_t inner = std::min(s.places, first_reaching(-s.first - 3 + kStride));
  const int64_t outer = std::clamp(first_reaching(s.inputs - s.first - 2), inner, s.places);
  for_lanes(s.channels, [&](auto d, int64_t channel) HWY_ATTR {
    using Vector = hn::Vec<decltype(d)>;
    Vector weights[9];
    PLANISH_UNROLL
    for (int tap = 0; tap < 9; ++tap) weights[tap] = hn::LoadU(d, s.weights.row(tap) + channel);
    const float* bias = s.bias ? s.bias + channel : kZeros;
    ConstRows lines[3];
    PLANISH_UNROLL
    for (int i = 0; i < 3; ++i) lines[i] = s.lines[i] ? ConstRows{s.lines[i] + channel, s.channels} : ConstRows{kZeros};
    // The next window has had all but kStride of its columns, and with a stride of 1 the one after has had one.
    Vector next = hn::Zero(d);
    Vector after = hn::Zero(d);
    const auto step = [&](int64_t column, bool is_inside) HWY_ATTR __attribute__((always_inline)) {
      Vector sum = next;
      next = kStride == 1 ? after : hn::LoadU(d, bias);
      after = hn::LoadU(d, bias);
      PLANISH_UNROLL
      for (int tap = 3 - kStride; tap < 3; ++tap) {
        if (!is_inside && (column + tap < 0 || column + tap >= s.inputs)) continue;
        PLANISH_UNROLL
        for (int i = 0; i < 3; ++i) {
          const Vector x = hn::LoadU(d, lines[i].row(column + tap));
          sum = hn::MulAdd(x, weights[3 * i + tap], sum);
          if (tap == 2) next = hn::MulAdd(x, weights[3 * i + 2 - kStride], next);
          if (kStride == 1) after = hn::MulAdd(x, weights[3 * i], after);
        }
      }
      return bounded(d, sum, s.bounds);
    };
    PLANISH_UNROLL
    for (int back = 2; back > 0; back -= kStride) step(s.first - back, false);
    int64_t place = 0;
    for (; place < inner; ++place) hn::StoreU(step(s.first + place * kStride, false), d, y.row(place) + channel);
    for (; place < outer; ++place) hn::StoreU(step(s.first + place * kStride, true), d, y.row(place) + channel);
    for (; place < s.places; ++place) hn::StoreU(step(s.first + place * kStride, false), d, y.row(place) + channel);
  });
}

void slide_square(const SlidingSquare& square, FloatRows y) {
  square.stride == 1 ? slide_square_by<1>(square, y) : slide_square_by<2>(square, y);
}

/// Along one axis, whose elements are `step` apart.
template <int kTile>
HWY_INLINE void spread_line(FloatVector* v, int step) {
  const Floats d;
  FloatVector x[kTile + 2];
  PLANISH_UNROLL
  for (int i = 0; i < kTile + 2; ++i) x[i] = v[i * step];
  if constexpr (kTile == 2) {
    v[0] = x[2] - x[0];
    v[step] = x[2] + x[1];
    v[2 * step] = x[2] - x[1];
    v[3 * step] = x[3] - x[1];
  } else {
    // The squares of the points are 1/2 and 2.
    v[0] = hn::NegMulAdd(x[2], hn::Set(d, 2.5F), x[0] + x[4]);
    v[5 * step] = hn::NegMulAdd(x[3], hn::Set(d, 2.5F), x[1] + x[5]);
    PLANISH_UNROLL
    for (int pair = 0; pair < 2; ++pair) {
      const FloatVector point = hn::Set(d, pair == 0 ? kNearPoint : kFarPoint);
      const FloatVector other_square = hn::Set(d, pair == 0 ? 2.0F : 0.5F);
      const FloatVector even = hn::NegMulAdd(x[2], other_square, x[4]);
      const FloatVector odd = hn::NegMulAdd(x[1], other_square, x[3]);
      v[(2 * pair + 1) * step] = hn::MulAdd(odd, point, even);
      v[(2 * pair + 2) * step] = hn::NegMulAdd(odd, point, even);
    }
  }
}

template <int kTile>
HWY_INLINE void gather_line(FloatVector* v, int step) {
  const Floats d;
  const FloatVector near_even = v[step] + v[2 * step];
  const FloatVector near_odd = v[step] - v[2 * step];
  if constexpr (kTile == 2) {
    v[0] += near_even;
    v[step] = near_odd + v[3 * step];
  } else {
    const FloatVector far_even = v[3 * step] + v[4 * step];
    const FloatVector far_odd = v[3 * step] - v[4 * step];
    v[0] += near_even + far_even;
    v[step] = hn::MulAdd(near_odd, hn::Set(d, kNearPoint), far_odd * hn::Set(d, kFarPoint));
    v[2 * step] = hn::MulAdd(near_even, hn::Set(d, 0.5F), far_even + far_even);
    v[3 * step] =
        hn::MulAdd(near_odd, hn::Set(d, kNearPoint / 2), hn::MulAdd(far_odd, hn::Set(d, 2 * kFarPoint), v[5 * step]));
  }
}

template <int kTile>
void spread_square(const float* const* from, int64_t n, FloatRows to) {
  constexpr int kSide = kTile + 2;
  const Floats d;
  for (int64_t i = 0; i < n; i += kLanes) {
    FloatVector v[kSide * kSide];
    PLANISH_UNROLL
    for (int row = 0; row < kSide; ++row) {
      PLANISH_UNROLL
      for (int at = row * kSide; at < (row + 1) * kSide; ++at) v[at] = hn::LoadU(d, from[at] + i);
      spread_line<kTile>(v + row * kSide, 1);
    }
    PLANISH_UNROLL
    for (int column = 0; column < kSide; ++column) {
      spread_line<kTile>(v + column, kSide);
      PLANISH_UNROLL
      for (int at = column; at < kSide * kSide; at += kSide) hn::StoreU(v[at], d, to.row(at) + i);
    }
  }
}

template <int kTile>
void gather_square(ConstRows from, int64_t n, FloatRows to) {
  constexpr int kSide = kTile + 2;
  const Floats d;
  for (int64_t i = 0; i < n; i += kLanes) {
    FloatVector v[kSide * kSide];
    PLANISH_UNROLL
    for (int column = 0; column < kSide; ++column) {
      PLANISH_UNROLL
      for (int at = column; at < kSide * kSide; at += kSide) v[at] = hn::LoadU(d, from.row(at) + i);
      gather_line<kTile>(v + column, kSide);
    }
    PLANISH_UNROLL
    for (int row = 0; row < kTile; ++row) {
      gather_line<kTile>(v + row * kSide, 1);
      PLANISH_UNROLL
      for (int column = 0; column < kTile; ++column)
        hn::StoreU(v[row * kSide + column], d, to.row(row * kTile + column) + i);
    }
  }
}

void spread_run(const float* const* from, int64_t n, FloatRows to) {
  const Floats d;
  for (int64_t i = 0; i < n; i += kLanes) {
    FloatVector v[6];
    PLANISH_UNROLL
    for (int at = 0; at < 6; ++at) v[at] = hn::LoadU(d, from[at] + i);
    spread_line<4>(v, 1);
    PLANISH_UNROLL
    for (int at = 0; at < 6; ++at) hn::StoreU(v[at], d, to.row(at) + i);
  }
}

void gather_run(ConstRows from, int64_t n, FloatRows to) {
  const Floats d;
  for (int64_t i = 0; i < n; i += kLanes) {
    FloatVector v[6];
    PLANISH_UNROLL
    for (int at = 0; at < 6; ++at) v[at] = hn::LoadU(d, from.row(at) + i);
    gather_line<4>(v, 1);
    PLANISH_UNROLL
    for (int at = 0; at < 4; ++at) hn::StoreU(v[at], d, to.row(at) + i);
  }
}

void spread_tile(int tile, const float* const* from, int64_t n, FloatRows to) {
  tile == 2 ? spread_square<2>(from, n, to) : spread_square<4>(from, n, to);
}

void gather_tile(int tile, ConstRows from, int64_t n, FloatRows to) {
  tile == 2 ? gather_square<2>(from, n, to) : gather_square<4>(from, n, to);
}

}  // namespace
}  // namespace planish::cpu
HWY_AFTER_NAMESPACE();
