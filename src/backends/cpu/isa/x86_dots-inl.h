#pragma once

// x86's byte products at either width. PLANISH_VNNI says whether there is vpdpbusd.

#include "backends/cpu/isa/integer_vectors-inl.h"

#if PLANISH_VECTOR_BYTES == 64
#define PLANISH_MM(name) _mm512_##name
#else
#define PLANISH_MM(name) _mm256_##name
#endif

PLANISH_BEGIN_TARGET
namespace planish::cpu {
namespace {

constexpr Dots kDots = PLANISH_VNNI ? Dots::mixed_quads : Dots::pairs;
constexpr int kRegisters = kVectorBytes / 2;
using Native = decltype(PLANISH_MM(set1_epi32)(0));

HWY_INLINE Native raw(Ints vector) { return as<Native>(vector); }

// Stops the compiler from regrouping a chain of additions, which makes it spill.
HWY_INLINE Ints pinned(Ints vector) {
#ifdef PLANISH_TARGET
  asm("" : "+v"(vector));
#endif
  return vector;
}

#if PLANISH_VNNI
HWY_INLINE Ints add_dots(Ints sums, Ints unsigned_bytes, Ints signed_bytes) {
  return pinned(as<Ints>(PLANISH_MM(dpbusd_epi32)(raw(sums), raw(unsigned_bytes), raw(signed_bytes))));
}

HWY_INLINE Ints add_short_products(Ints totals, Ints a, Ints b) {
  return as<Ints>(PLANISH_MM(dpwssd_epi32)(raw(totals), raw(a), raw(b)));
}
#else
#define PLANISH_SUMS_IN_PAIRS

/// It saturates, so callers keep the two products' sum within 16 bits.
HWY_INLINE Ints pair_dots(Ints unsigned_bytes, Ints signed_bytes) {
  return as<Ints>(PLANISH_MM(maddubs_epi16)(raw(unsigned_bytes), raw(signed_bytes)));
}

HWY_INLINE Ints add_dots(Ints sums, Ints unsigned_bytes, Ints signed_bytes) {
  return pinned(as<Ints>(as<WrappingShorts>(sums) + as<WrappingShorts>(pair_dots(unsigned_bytes, signed_bytes))));
}

HWY_INLINE Ints add_short_products(Ints totals, Ints a, Ints b) {
  return pinned(totals + as<Ints>(PLANISH_MM(madd_epi16)(raw(a), raw(b))));
}

/// A full byte times a full byte would saturate, so the weight's sign moves to the activation.
HWY_INLINE Ints signed_pair_dots(Ints weights, Ints x) {
#if PLANISH_VECTOR_BYTES == 64
  const Native turned = _mm512_mask_sub_epi8(raw(x), _mm512_movepi8_mask(raw(weights)), Native{}, raw(x));
#else
  const Native turned = _mm256_sign_epi8(raw(x), raw(weights));
#endif
  return pair_dots(as<Ints>(PLANISH_MM(abs_epi8)(raw(weights))), as<Ints>(turned));
}
#endif

HWY_INLINE Ints widened(const int8_t* bytes) {
  __m128i narrow{};
  std::memcpy(&narrow, bytes, kIntLanes);
  return as<Ints>(PLANISH_MM(cvtepi8_epi32)(narrow));
}

/// `table` holds its 16 bytes over and over.
HWY_INLINE Ints table_bytes(Ints table, Ints indices) {
  return as<Ints>(PLANISH_MM(shuffle_epi8)(raw(table), raw(indices)));
}

#if PLANISH_VECTOR_BYTES == 64
HWY_INLINE Ints repeated(const void* bytes) { return as<Ints>(_mm512_broadcast_i32x4(load<__m128i>(bytes))); }
#endif

HWY_INLINE Line looked_up(const void* table, Line indices) {
  return as<Line>(_mm256_shuffle_epi8(_mm256_broadcastsi128_si256(load<__m128i>(table)), as<__m256i>(indices)));
}

}  // namespace
}  // namespace planish::cpu
PLANISH_END_TARGET
