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

  HWY_INLINE Ints codes(int64_t group, int step, int vector) const {
    return load<Ints>(words + (group * kStepsPerGroup + step) * kStripWidth + vector * kIntLanes);
  }
};

/// What narrow sums start from, so that they end as the weights times the activations less their zero point.
struct NarrowStarts {
  Ints half_groups[2 * kGroupsPerBlock][kStripVectors];
  Ints groups[kGroupsPerBlock][kStripVectors];
  /// Puts the zero point back.
  Ints block[kStripVectors];
};

struct ByteTiles {
  static constexpr bool kRaisedX = kDots != Dots::signed_quads;
  ByteBlock block;
  /// If null, no sum stays narrow.
  const NarrowStarts* narrow = nullptr;

  template <int kRows, int kVectors>
  HWY_INLINE void run(const Int8Product& p, const Corner& at, Fetcher& fetcher) const {
    if constexpr (kInPairs && kRows > 1) {
      constexpr float kLargestSquare = 32760.0F * 32760;  // with room for the rounding of a product
      RunPowers x = at.x[0].powers;
      PLANISH_UNROLL
      for (int r = 1; r < kRows; ++r)
        x = {std::max(x.half_group, at.x[r].powers.half_group), std::max(x.group, at.x[r].powers.group)};
      if (narrow && x.group * block.powers.group <= kLargestSquare)
        return run_with<kStepsPerGroup, kRows, kVectors>(p, at, fetcher);
      if (narrow && x.half_group * block.powers.half_group <= kLargestSquare)
        return run_with<kStepsPerGroup / 2, kRows, kVectors>(p, at, fetcher);
    }
    run_with<1, kRows, kVectors>(p, at, fetcher);
  }

  template <int kSteps, int kRows, int kVectors>
  HWY_INLINE void run_with(const Int8Product& p, const Corner& at, Fetcher& fetcher) const {
    const SignedBytes<kSteps> weights{block.words};
    Ints ones[kVectors];
    Ints totals[kRows][kVectors];
    PLANISH_UNROLL
    for (int i = 0; i < kRows * kVectors; ++i) {
      const int v = i % kVectors;
      ones[v] = Ints{} + kPairOfOnes;
      totals[i / kVectors][v] = kSteps > 1 ? narrow->block[at.vector + v]
                                : kRaisedX ? load<Ints>(block.starts + (at.vector + v) * kIntLanes)
                                           : Ints{};
    }
    PLANISH_KEEP_ROLLED
    for (int64_t group = 0; group < p.groups; ++group) {
      fetcher.turn();
      if constexpr (kSteps == 1) {
        add_run<kRaisedX>(weights, at, group, 0, ones, totals);
      } else {
        PLANISH_UNROLL
        for (int first = 0; first < kStepsPerGroup; first += kSteps) {
          const Ints* starts =
              kSteps == kStepsPerGroup ? narrow->groups[group] : narrow->half_groups[2 * group + first / kSteps];
          Ints sums[kRows][kVectors];
          PLANISH_UNROLL
          for (int i = 0; i < kRows * kVectors; ++i)
            sums[i / kVectors][i % kVectors] = starts[at.vector + i % kVectors];
          add_run<kRaisedX>(weights, at, group, first, ones, sums);
          PLANISH_UNROLL
          for (int i = 0; i < kRows * kVectors; ++i) {
            Ints& total = totals[i / kVectors][i % kVectors];
            total = add_scaled<CodeClass<8, 0, kSteps>>(total, sums[i / kVectors][i % kVectors], ones[0]);
          }
        }
      }
    }
    finish(p.to, at, totals);
  }

  template <int kRows, int kVectors>
  HWY_INLINE void finish(const StripResult& to, const Corner& at, const Ints (&totals)[kRows][kVectors]) const {
    const Reals lowest = to.bounds.lowest - Reals{};
    const Reals highest = to.bounds.highest - Reals{};
    PLANISH_UNROLL
    for (int i = 0; i < kRows * kVectors; ++i) {
      const int r = i / kVectors;
      const int v = i % kVectors;
      const Reals scales = load<Reals>(block.scales + (at.vector + v) * kIntLanes) * at.x[r].scales[0];
      Reals result = to_reals(totals[r][v]) * scales + addend(to.start, at, r, v);
      if (to.residual.data) result += addend(to.residual, at, r, v);
      result = lowest > result ? lowest : result;
      store(highest < result ? highest : result, place_in(to.c, at, r, v));
    }
  }
};

#ifdef PLANISH_SUMS_IN_PAIRS
void find_narrow_starts(const Int8Product& p, const ByteBlock& block, NarrowStarts& out) {
  const SignedBytes<1> weights{block.words};
  const Ints zeros = plus_to_bytes(Ints{}, static_cast<uint8_t>(128 + p.zero_point));
  for (int vector = 0; vector < kStripVectors; ++vector) {
    for (int64_t group = 0; group < p.groups; ++group) {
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

/// Sums the 16-bit halves of neighbouring words, of `a` and of `b`, within each 16 bytes.
HWY_INLINE __m256i folded(__m256i a, __m256i b) {
  return _mm256_adds_epu16(_mm256_unpacklo_epi32(a, b), _mm256_unpackhi_epi32(a, b));
}

/// Of sums of half squares, which may have saturated.
HWY_INLINE float largest_power(__m256i halves) {
  const __m128i most = _mm_max_epu16(_mm256_castsi256_si128(halves), _mm256_extracti128_si256(halves, 1));
  const int half = ~_mm_cvtsi128_si32(_mm_minpos_epu16(_mm_xor_si128(most, _mm_set1_epi32(-1)))) & 0xffff;
  constexpr float kAnyRun = 16 * 254 * 254;
  return half < 32767 ? 2 * static_cast<float>(half) : kAnyRun;
}

/// Halves are rounded up, and keep a pair's sum within 16 bits for longer.
HWY_INLINE __m256i half_squares(const int8_t* group, __m256i zero) {
  const auto codes = load<__m256i>(group);
  const __m256i sizes = _mm256_sub_epi8(_mm256_max_epu8(codes, zero), _mm256_min_epu8(codes, zero));
  return _mm256_maddubs_epi16(sizes, _mm256_avg_epu8(sizes, __m256i{}));
}

RunPowers powers_of(const ActivationBlock& x, int64_t groups, int zero_point) {
  const __m256i zero = _mm256_set1_epi8(static_cast<char>(128 + zero_point));
  __m256i of_halves{};
  __m256i of_groups{};
  for (int64_t group = 0; group < groups; group += 4) {
    __m256i squares[4];
    PLANISH_UNROLL
    for (int i = 0; i < 4; ++i) squares[i] = half_squares(&x.codes[std::min(group + i, groups - 1) * kGroup], zero);
    const __m256i halves = folded(folded(squares[0], squares[1]), folded(squares[2], squares[3]));
    of_halves = _mm256_max_epu16(of_halves, halves);
    of_groups = _mm256_max_epu16(of_groups, _mm256_adds_epu16(halves, _mm256_permute2x128_si256(halves, halves, 1)));
  }
  return {largest_power(of_halves), largest_power(of_groups)};
}
#endif

}  // namespace
}  // namespace planish::cpu
PLANISH_END_TARGET
