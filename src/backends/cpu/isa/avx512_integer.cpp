// Integer weights times int8 activations on AVX-512 with VNNI.
//
// A panel is one vector wide. vpdpbusd adds four products of an unsigned and a signed byte to each 32-bit lane, and
// never saturates.

#ifdef __x86_64__

#include <immintrin.h>

#include <algorithm>
#include <cstring>

#include "backends/cpu/isa.h"

#define PLANISH_AVX512 __attribute__((target("avx512f,avx512bw,avx512vnni")))
#define PLANISH_AVX512_INLINE PLANISH_AVX512 __attribute__((always_inline)) inline
#define PLANISH_UNROLL _Pragma("GCC unroll 16")

namespace planish::cpu {
namespace {

constexpr int kVectorBytes = 64;
constexpr int kPrefetchDistance = 8192;  // 2048 decodes a tenth slower on Zen 5

PLANISH_AVX512_INLINE __m512i splat_word(const void* from) {
  int32_t word = 0;
  std::memcpy(&word, from, sizeof word);
  return _mm512_set1_epi32(word);
}

/// A group of weights as they are stored, for few rows.
template <int kBits>
struct StoredGroup {
  static constexpr int kRaisedBits = kBits;
  const uint8_t* words;
  const uint8_t* scale_bytes;

  PLANISH_AVX512_INLINE StoredGroup(const uint8_t* panel, int64_t group)
      : words(panel + IntegerPanel::words_offset(kBits, group)),
        scale_bytes(panel + IntegerPanel::scales_offset(kBits, group)) {
    PLANISH_UNROLL
    for (int line = 0; line <= kBits; ++line) __builtin_prefetch(words + kPrefetchDistance + kVectorBytes * line);
  }

  PLANISH_AVX512_INLINE __m512i word(int index) const { return _mm512_loadu_si512(words + index * kVectorBytes); }

  PLANISH_AVX512_INLINE __m512i codes(int step) const {
    if constexpr (kBits == 8) return word(step);
    const __m512i low = (step % 2 ? _mm512_srli_epi16(word(step / 2), 4) : word(step / 2)) & _mm512_set1_epi8(15);
    if constexpr (kBits == 4) return low;
    constexpr int kWidth = kBits - 4;
    const int shift = 4 - step * kWidth % 8;
    __m512i high = word(4 + step * kWidth / 8);
    if (shift != 0) high = shift > 0 ? _mm512_slli_epi16(high, shift) : _mm512_srli_epi16(high, -shift);
    return low | (high & _mm512_set1_epi8(static_cast<char>(((1 << kWidth) - 1) << 4)));
  }

  /// With 4-bit codes, as the low half of each lane: see add_group().
  PLANISH_AVX512_INLINE __m512i scales() const {
    const __m512i wide = _mm512_cvtepi8_epi32(_mm_loadu_si128(reinterpret_cast<const __m128i*>(scale_bytes)));
    return kBits == 4 ? wide & _mm512_set1_epi32(0xffff) : wide;
  }
};

/// A group with a byte for each code, for many rows.
template <int kBits>
struct UnpackedGroup {
  static constexpr int kRaisedBits = kBits;
  const uint8_t* bytes;

  PLANISH_AVX512_INLINE UnpackedGroup(const uint8_t* panel, int64_t group)
      : bytes(panel + group * kIntegerScratchPerGroup) {}
  PLANISH_AVX512_INLINE __m512i codes(int step) const { return _mm512_load_si512(bytes + step * kVectorBytes); }
  PLANISH_AVX512_INLINE __m512i scales() const { return codes(kStepsPerGroup); }
};

template <int kBits>
PLANISH_AVX512 void unpack(const IntegerPanel& panel, std::byte* scratch) {
  auto* out = reinterpret_cast<__m512i*>(scratch);
  for (int64_t group = 0; group < panel.groups; ++group) {
    const StoredGroup<kBits> stored(panel.data, group);
    PLANISH_UNROLL
    for (int step = 0; step < kStepsPerGroup; ++step) *out++ = stored.codes(step);
    *out++ = stored.scales();
  }
}

template <int kRows, class Group>
PLANISH_AVX512_INLINE void add_group(const Group& weights, const ActivationGroup* x, int64_t stride,
                                     __m512i (&totals)[kRows]) {
  __m512i sums[kRows];
  PLANISH_UNROLL
  for (int r = 0; r < kRows; ++r)
    sums[r] = _mm512_slli_epi32(splat_word(&x[r * stride].minus_sum), Group::kRaisedBits - 1);
  PLANISH_UNROLL
  for (int step = 0; step < kStepsPerGroup; ++step) {
    const __m512i codes = weights.codes(step);
    PLANISH_UNROLL
    for (int r = 0; r < kRows; ++r)
      sums[r] = _mm512_dpbusd_epi32(sums[r], codes, splat_word(&x[r * stride].codes[4 * step]));
  }
  const __m512i scales = weights.scales();
  PLANISH_UNROLL
  for (int r = 0; r < kRows; ++r) {
    // A group of 4-bit codes sums to at most 32 * 8 * 127, which fits the low half of its lane.
    totals[r] = Group::kRaisedBits == 4 ? _mm512_dpwssd_epi32(totals[r], sums[r], scales)
                                        : _mm512_add_epi32(totals[r], _mm512_mullo_epi32(sums[r], scales));
  }
}

template <int kRows, class Group>
PLANISH_AVX512 __attribute__((noinline)) void tile(const uint8_t* panel, const Int8Rows x, const FloatRows y) {
  __m512 results[kRows] = {};
  for (int64_t first = 0; first < x.groups; first += kGroupsPerBlock) {
    __m512i totals[kRows] = {};
    const int64_t end = std::min(x.groups, first + kGroupsPerBlock);
    for (int64_t group = first; group < end; ++group) add_group(Group(panel, group), x.codes + group, x.groups, totals);
    PLANISH_UNROLL
    for (int r = 0; r < kRows; ++r) {
      const __m512 scale = _mm512_set1_ps(x.from(r).scales[first / kGroupsPerBlock]);
      results[r] = _mm512_fmadd_ps(_mm512_cvtepi32_ps(totals[r]), scale, results[r]);
    }
  }
  PLANISH_UNROLL
  for (int r = 0; r < kRows; ++r) _mm512_storeu_ps(y.row(r), results[r]);
}

template <int kRows, class Group>
void tiles(const uint8_t* panel, const Int8Rows& x, int64_t rows, FloatRows y) {
  int64_t row = 0;
  for (; row + kRows <= rows; row += kRows) tile<kRows, Group>(panel, x.from(row), y.from(row));
  if constexpr (kRows > 1)
    if (row < rows) tiles<kRows / 2, Group>(panel, x.from(row), rows - row, y.from(row));
}

template <int kBits>
void multiply(const IntegerPanel& panel, const Int8Rows& x, int64_t rows, FloatRows y, std::byte* scratch) {
  constexpr int kStoredRows = 4;
  constexpr int kUnpackedRows = 8;
  if (rows <= kStoredRows) return tiles<kStoredRows, StoredGroup<kBits>>(panel.data, x, rows, y);
  unpack<kBits>(panel, scratch);
  tiles<kUnpackedRows, UnpackedGroup<kBits>>(reinterpret_cast<const uint8_t*>(scratch), x, rows, y);
}

void multiply_int8(const IntegerPanel& panel, const Int8Rows& x, int64_t rows, FloatRows y, std::byte* scratch) {
  if (panel.bits == 4) return multiply<4>(panel, x, rows, y, scratch);
  if (panel.bits == 5) return multiply<5>(panel, x, rows, y, scratch);
  if (panel.bits == 6) return multiply<6>(panel, x, rows, y, scratch);
  multiply<8>(panel, x, rows, y, scratch);
}

}  // namespace

void use_avx512_integer_kernels(Isa& isa) { isa.multiply_int8 = multiply_int8; }

}  // namespace planish::cpu

#endif
