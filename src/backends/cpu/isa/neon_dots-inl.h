#pragma once

// Arm's byte products. PLANISH_MATRIX_DOTS adds those of i8mm.

#define PLANISH_VECTOR_BYTES 16
#include <arm_neon.h>

#include "backends/cpu/isa/integer_vectors-inl.h"

PLANISH_BEGIN_TARGET
namespace planish::cpu {
namespace {

constexpr Dots kDots = Dots::signed_quads;
constexpr int kRegisters = 32;

HWY_INLINE Ints pinned(Ints vector) {
  asm("" : "+w"(vector));
  return vector;
}

HWY_INLINE Ints add_dots(Ints sums, Ints a, Ints b) {
  return as<Ints>(vdotq_s32(as<int32x4_t>(sums), as<int8x16_t>(a), as<int8x16_t>(b)));
}

HWY_INLINE Ints widened(const int8_t* bytes) {
  return as<Ints>(vmovl_s16(vget_low_s16(vmovl_s8(vreinterpret_s8_s32(vdup_n_s32(load<int32_t>(bytes)))))));
}

HWY_INLINE Ints table_bytes(Ints table, Ints indices) {
  return as<Ints>(vqtbl1q_u8(as<uint8x16_t>(table), as<uint8x16_t>(indices)));
}

HWY_INLINE Line looked_up(const void* table, Line indices) {
  return as<Line>(table_bytes(load<Ints>(table), as<Ints>(indices)));
}

#ifdef PLANISH_MATRIX_DOTS
/// Between two rows of four sums, and two squares of two rows and two outputs. It is its own inverse.
HWY_INLINE void swap_halves(Ints& a, Ints& b) {
  const auto low = as<Ints>(vzip1q_s64(as<int64x2_t>(a), as<int64x2_t>(b)));
  b = as<Ints>(vzip2q_s64(as<int64x2_t>(a), as<int64x2_t>(b)));
  a = low;
}

/// add_run() by smmla, which multiplies two rows by two outputs over two steps.
template <class Source, class Place, int kRows, int kVectors>
HWY_INLINE void add_matrix_run(const Source& weights, const Place& at, int64_t group, int first_step,
                               Ints (&sums)[kRows][kVectors]) {
  constexpr int kSquares = kRows / 2 * kVectors;
  PLANISH_UNROLL
  for (int i = 0; i < kSquares; ++i)
    swap_halves(sums[i / kVectors * 2][i % kVectors], sums[i / kVectors * 2 + 1][i % kVectors]);
  PLANISH_UNROLL
  for (int step = first_step; step < first_step + Source::Class::kRun; step += 2) {
    PLANISH_UNROLL
    for (int i = 0; i < kSquares; ++i) {
      const int r = i / kVectors * 2;
      const int v = i % kVectors;
      const auto early = as<int32x4_t>(weights.codes(group, step, at.vector + v));
      const auto late = as<int32x4_t>(weights.codes(group, step + 1, at.vector + v));
      const int64_t first = group * kGroup + 4 * step;
      const int8x16_t x = vcombine_s8(vld1_s8(&at.x[r].codes[first]), vld1_s8(&at.x[r + 1].codes[first]));
      sums[r][v] = as<Ints>(vmmlaq_s32(as<int32x4_t>(sums[r][v]), x, as<int8x16_t>(vzip1q_s32(early, late))));
      sums[r + 1][v] = as<Ints>(vmmlaq_s32(as<int32x4_t>(sums[r + 1][v]), x, as<int8x16_t>(vzip2q_s32(early, late))));
    }
  }
  PLANISH_UNROLL
  for (int i = 0; i < kSquares; ++i)
    swap_halves(sums[i / kVectors * 2][i % kVectors], sums[i / kVectors * 2 + 1][i % kVectors]);
}
#endif

}  // namespace
}  // namespace planish::cpu
PLANISH_END_TARGET
