#pragma once

// The lengths of runs of activations, by which byte tiles tell how long their sums can stay in 16 bits.

#include "backends/cpu/isa/integer_tiles-inl.h"

PLANISH_BEGIN_TARGET
namespace planish::cpu {
namespace {

#ifdef PLANISH_SUMS_IN_PAIRS
/// Sums the 16-bit halves of neighbouring words, of `a` and of `b`, within each 16 bytes.
HWY_INLINE __m256i folded(__m256i a, __m256i b) {
  return _mm256_adds_epu16(_mm256_unpacklo_epi32(a, b), _mm256_unpackhi_epi32(a, b));
}

/// Halves are rounded up, and keep a pair's sum within 16 bits for longer.
HWY_INLINE __m256i half_squares(const int8_t* group, __m256i zero) {
  const auto codes = load<__m256i>(group);
  const __m256i sizes = _mm256_sub_epi8(_mm256_max_epu8(codes, zero), _mm256_min_epu8(codes, zero));
  return _mm256_maddubs_epi16(sizes, _mm256_avg_epu8(sizes, __m256i{}));
}

void find_powers(ActivationBlock* x, int64_t rows, int64_t groups, int zero_point) {
  const __m256i zero = _mm256_set1_epi8(static_cast<char>(128 + zero_point));
  for (int64_t row = 0; row < rows; row += 4) {
    ActivationBlock* four[4];
    PLANISH_UNROLL
    for (int i = 0; i < 4; ++i) four[i] = x + std::min(row + i, rows - 1);
    // A word for each row.
    __m128i of_halves{};
    __m128i of_groups{};
    for (int64_t first = 0; first < groups * kGroup; first += kGroup) {
      __m256i squares[4];
      PLANISH_UNROLL
      for (int i = 0; i < 4; ++i) squares[i] = half_squares(&four[i]->codes[first], zero);
      const __m256i halves = folded(folded(squares[0], squares[2]), folded(squares[1], squares[3]));
      const __m128i early = _mm256_castsi256_si128(halves);
      const __m128i late = _mm256_extracti128_si256(halves, 1);
      of_halves = _mm_max_epu16(of_halves, _mm_max_epu16(early, late));
      of_groups = _mm_max_epu16(of_groups, _mm_adds_epu16(early, late));
    }
    const __m256i both =
        _mm256_set_m128i(_mm_unpackhi_epi32(of_halves, of_groups), _mm_unpacklo_epi32(of_halves, of_groups));
    const __m256i most = _mm256_srli_epi32(_mm256_max_epu16(both, _mm256_slli_epi32(both, 16)), 16);
    const __m256i saturated = _mm256_cmpgt_epi32(most, _mm256_set1_epi32(INT16_MAX - 1));
    const __m256 powers = _mm256_cvtepi32_ps(
        _mm256_blendv_epi8(_mm256_slli_epi32(most, 1), _mm256_set1_epi32(16 * 254 * 254), saturated));
    RunPowers each[4];
    std::memcpy(each, &powers, sizeof each);
    PLANISH_UNROLL
    for (int i = 0; i < 4; ++i) four[i]->powers = each[i];
  }
}
#else
void find_powers(ActivationBlock*, int64_t, int64_t, int) {}
#endif

}  // namespace
}  // namespace planish::cpu
PLANISH_END_TARGET
