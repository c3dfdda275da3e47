#pragma once

// Tiles over a ByteBlock. Where sums have 16 bits, widening them costs as much as the products, so they stay narrow
// for as long as the lengths of both sides prove that they fit. The result is the same either way.

#include "backends/cpu/isa/integer_tiles-inl.h"

PLANISH_BEGIN_TARGET
namespace planish::cpu {
namespace {

/// Signed bytes, whose sums go for `kSteps` steps in 16 bits. With 1 they never wait.
template <int kSteps>
struct SignedBytes {
  struct Class {
    static constexpr bool kWidensAtOnce = kSteps == 1;
    static constexpr int kRun = kWidensAtOnce ? kStepsPerGroup : kSteps;
  };
  const uint32_t* words;

  HWY_INLINE Ints codes(int64_t group, int64_t step, int vector) const {
    return load<Ints>(words + (group * kStepsPerGroup + step) * kStripWidth + vector * kIntLanes);
  }
};

constexpr int kByteRows = kRegisters == 32 ? 12 : kInPairs ? 4 : 6;
constexpr int kHalfSteps = kStepsPerGroup / 2;
constexpr bool kRaisedX = kDots != Dots::signed_quads;

/// What narrow sums start from, so that they end as the weights times the activations less their zero point.
struct NarrowStarts {
  Ints half_groups[2 * kGroupsPerBlock][kStripVectors];
  Ints groups[kGroupsPerBlock][kStripVectors];
  /// Puts the zero point back.
  Ints block[kStripVectors];
};

struct ByteJob {
  const Int8Product& p;
  const ByteBlock& block;
  /// If null, no sum stays narrow.
  const NarrowStarts* narrow;
  int64_t half_groups;
  int vectors;
  bool is_bounded;
};

/// A NaN passes.
HWY_INLINE Reals between(Reals lowest, Reals highest, Reals x) {
#ifdef PLANISH_MM
  return as<Reals>(PLANISH_MM(min_ps)(highest, PLANISH_MM(max_ps)(lowest, x)));
#else
  return lowest > x ? lowest : highest < x ? highest : x;
#endif
}

template <int kRows>
HWY_INLINE void end_byte_tile(const ByteJob& job, const Corner& at, const Ints (&totals)[kRows][2]) {
  Reals results[kRows][2];
  const StripResult& to = job.p.to;
  const float* scales = job.block.scales + at.vector * kIntLanes;
  alignas(kLineBytes) static constexpr float kNoStart[kStripWidth] = {};
  const ConstRows start = to.start.data ? to.start : ConstRows{kNoStart};
  PLANISH_UNROLL
  for (int i = 0; i < 2 * kRows; ++i)
    results[i / 2][i % 2] =
        to_reals(totals[i / 2][i % 2]) * (load<Reals>(scales + i % 2 * kIntLanes) * at.x[i / 2].scales[0]) +
        load<Reals>(place_in(start, at, i / 2, i % 2));
  if (to.residual.data) {
    PLANISH_UNROLL
    for (int i = 0; i < 2 * kRows; ++i) results[i / 2][i % 2] += load<Reals>(place_in(to.residual, at, i / 2, i % 2));
  }
  if (job.is_bounded) {
    const Reals lowest = to.bounds.lowest - Reals{};
    const Reals highest = to.bounds.highest - Reals{};
    PLANISH_UNROLL
    for (int i = 0; i < 2 * kRows; ++i) results[i / 2][i % 2] = between(lowest, highest, results[i / 2][i % 2]);
  }
  const FloatRows c = to.c;
  PLANISH_UNROLL
  for (int i = 0; i < 2 * kRows; ++i) store(results[i / 2][i % 2], place_in(c, at, i / 2, i % 2));
}

/// Two vectors of outputs. As a function of its own it leaves the compiler enough registers.
template <int kSteps, int kRows>
HWY_NOINLINE void byte_tile(const ByteJob& job, int64_t row, int vector, Fetcher& fetcher) {
  constexpr int kRun = SignedBytes<kSteps>::Class::kRun;
  const Corner at{job.p.x + row, row, vector};
  const Ints ones[2] = {Ints{} + kPairOfOnes, Ints{} + kPairOfOnes};
  Ints totals[kRows][2];
  PLANISH_UNROLL
  for (int i = 0; i < 2 * kRows; ++i)
    totals[i / 2][i % 2] = kSteps > 1 ? job.narrow->block[vector + i % 2]
                           : kRaisedX ? load<Ints>(job.block.starts + (vector + i % 2) * kIntLanes)
                                      : Ints{};
  const SignedBytes<kSteps> weights{job.block.words + vector * kIntLanes};
  const Ints* starts =
      kSteps == 1 ? nullptr : (kSteps == kHalfSteps ? job.narrow->half_groups[0] : job.narrow->groups[0]) + vector;
  PLANISH_KEEP_ROLLED
  for (int64_t step = 0, end = job.half_groups * kHalfSteps; step < end; step += kRun) {
    if constexpr (kSteps == 1) {
      if (!kInPairs || !job.narrow) fetcher.turn();
      add_run<kRaisedX>(weights, {at.x}, step / kStepsPerGroup, 0, ones, totals);
    } else {
      Ints sums[kRows][2];
      PLANISH_UNROLL
      for (int i = 0; i < 2 * kRows; ++i) sums[i / 2][i % 2] = starts[i % 2];
      starts += kStripVectors;
      add_run<kRaisedX>(weights, {at.x}, 0, step, ones, sums);
      PLANISH_UNROLL
      for (int i = 0; i < 2 * kRows; ++i)
        totals[i / 2][i % 2] = add_scaled<CodeClass<8, 0, kSteps>>(totals[i / 2][i % 2], sums[i / 2][i % 2], ones[0]);
    }
  }
  end_byte_tile(job, at, totals);
}

#ifdef PLANISH_SUMS_IN_PAIRS
/// For where even two products may pass 16 bits: both sides are widened first.
template <int kRows>
HWY_NOINLINE void wide_byte_tile(const ByteJob& job, int64_t row, int vector, Fetcher& fetcher) {
  const Corner at{job.p.x + row, row, vector};
  Ints totals[kRows][2];
  PLANISH_UNROLL
  for (int i = 0; i < 2 * kRows; ++i)
    totals[i / 2][i % 2] = load<Ints>(job.block.starts + (vector + i % 2) * kIntLanes);
  const SignedBytes<1> weights{job.block.words + vector * kIntLanes};
  PLANISH_KEEP_ROLLED
  for (int64_t step = 0, end = job.half_groups * kHalfSteps; step < end; ++step) {
    if (!job.narrow && step % kStepsPerGroup == 0) fetcher.turn();
    Ints evens[2];
    Ints odds[2];
    PLANISH_UNROLL
    for (int v = 0; v < 2; ++v) {
      evens[v] = as<Ints>(as<Shorts>(as<WrappingShorts>(weights.codes(0, step, v)) << 8) >> 8);
      odds[v] = as<Ints>(as<Shorts>(weights.codes(0, step, v)) >> 8);
    }
    PLANISH_UNROLL
    for (int r = 0; r < kRows; ++r) {
      const auto x = as<WrappingShorts>(splat_word(at.x[r].codes.data() + 4 * step));
      PLANISH_UNROLL
      for (int v = 0; v < 2; ++v)
        totals[r][v] = add_short_products(add_short_products(totals[r][v], as<Ints>(x & 0xff), evens[v]),
                                          as<Ints>(x >> 8), odds[v]);
    }
  }
  end_byte_tile(job, at, totals);
}
#endif

/// The tile whose sums stay narrow for longest.
template <int kRows>
HWY_INLINE auto safe_byte_tile(const ByteJob& job, int64_t row) {
  auto widening = byte_tile<1, kRows>;
#ifdef PLANISH_SUMS_IN_PAIRS
  if (job.block.has_large_pair) widening = wide_byte_tile<kRows>;
#endif
  if constexpr (kInPairs && kRows > 1) {
    if (!job.narrow) return widening;
    constexpr float kLargestSquare = 32760.0F * 32760;  // with room for the rounding of a product
    const ActivationBlock* x = job.p.x + row;
    RunPowers most = x->powers;
    PLANISH_UNROLL
    for (int r = 1; r < kRows; ++r)
      most = {std::max(most.half_group, x[r].powers.half_group), std::max(most.group, x[r].powers.group)};
    if (job.half_groups % 2 == 0 && most.group * job.block.powers.group <= kLargestSquare)
      return byte_tile<kStepsPerGroup, kRows>;
    if (most.half_group * job.block.powers.half_group <= kLargestSquare) return byte_tile<kHalfSteps, kRows>;
  }
  return widening;
}

/// Covers the rows with tiles of `kRows`, and the rest with smaller ones. The first to run look ahead.
template <int kRows>
HWY_INLINE void cover_bytes(const ByteJob& job, int64_t row) {
  const int64_t count = (job.p.rows - row) / kRows;
  const int64_t turns = count * ceil_div(job.vectors, 2) * (job.narrow ? 1 : job.p.groups());
  Fetcher fetcher(row == 0 ? job.p.ahead : Lookahead{}, turns);
  for (; row + kRows <= job.p.rows; row += kRows) {
    fetch_results<kRows>(job.p.to, row);
    const auto tile = safe_byte_tile<kRows>(job, row);
    for (int vector = 0; vector < job.vectors; vector += 2) {
      if (job.narrow) fetcher.turn();
      tile(job, row, vector, fetcher);
    }
  }
  if constexpr (kRows > 1) cover_bytes<std::bit_floor(kRows - 1U)>(job, row);
}

#ifdef PLANISH_SUMS_IN_PAIRS
void find_narrow_starts(const Int8Product& p, const ByteBlock& block, NarrowStarts& out) {
  const SignedBytes<1> weights{block.words};
  const Ints zeros = plus_to_bytes(Ints{}, static_cast<uint8_t>(128 + p.zero_point));
  for (int vector = 0; vector < kStripVectors; ++vector) {
    for (int64_t group = 0; group < p.groups(); ++group) {
      WrappingShorts halves[2] = {};
      PLANISH_UNROLL
      for (int step = 0; step < kStepsPerGroup; ++step)
        halves[2 * step / kStepsPerGroup] -= as<WrappingShorts>(pair_dots(zeros, weights.codes(group, step, vector)));
      out.half_groups[2 * group][vector] = as<Ints>(halves[0]);
      out.half_groups[2 * group + 1][vector] = as<Ints>(halves[1]);
      out.groups[group][vector] = as<Ints>(halves[0] + halves[1]);
    }
    out.block[vector] = (load<Ints>(block.starts + vector * kIntLanes) >> 7) * -p.zero_point;
  }
}
#endif

void multiply_byte_block(const Int8Product& p, const ByteBlock& block) {
  ByteJob job{p,
              block,
              nullptr,
              ceil_div(p.depth, kGroup / 2),
              static_cast<int>(ceil_div(p.to.width, kIntLanes)),
              p.to.bounds != Bounds{}};
#ifdef PLANISH_SUMS_IN_PAIRS
  constexpr int64_t kFewestNarrowRows = 8;  // finding the starts costs as much as a row
  NarrowStarts starts;
  // The lengths bound each pair of products too, but only if the stored codes are the centred ones.
  if (p.rows >= kFewestNarrowRows && (!block.has_large_pair || p.zero_point == -128)) {
    find_narrow_starts(p, block, starts);
    job.narrow = &starts;
  }
#endif
  cover_bytes<kByteRows>(job, 0);
}

}  // namespace
}  // namespace planish::cpu
PLANISH_END_TARGET
