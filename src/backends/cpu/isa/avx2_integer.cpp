// Integer weights times int8 activations on AVX2.
//
// vpmaddubsw multiplies 32 unsigned bytes by 32 signed ones and adds neighbours in 16 bits, saturating. No product
// here can saturate, and sums stay in 16 bits for as long as their true value is sure to fit: intermediate wrapping
// cancels. With activations in [-127, 127] that is 16 products of 5-bit codes (16 * 16 * 127 = 32512), 8 of 6-bit
// codes, and 2 of 8-bit codes. One vpmaddwd then widens the sums and applies the group's scale.

#ifdef __x86_64__

#include <immintrin.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "backends/cpu/isa.h"
#include "ops/quantization.h"

#define PLANISH_AVX2 __attribute__((target("avx2,fma")))
#define PLANISH_AVX2_INLINE __attribute__((target("avx2,fma"), always_inline)) inline
#define PLANISH_UNROLL _Pragma("GCC unroll 16")

namespace planish::cpu {
namespace {

// A panel is two vectors wide, each with four bytes for each of eight outputs.
constexpr int kHalves = 2;
constexpr int kVectorBytes = 32;
constexpr int kPrefetchDistance = 2048;

PLANISH_AVX2_INLINE __m256i load(const void* from) { return _mm256_load_si256(static_cast<const __m256i*>(from)); }

PLANISH_AVX2_INLINE __m256i splat_word(const void* from) {
  int32_t word = 0;
  std::memcpy(&word, from, sizeof word);
  return _mm256_set1_epi32(word);
}

// Stops the compiler from regrouping a chain of additions, which makes it spill.
PLANISH_AVX2_INLINE void pin(__m256i& value) { asm("" : "+x"(value)); }

/// A group of weights as they are stored. For few rows, where each weight is read from memory for little work.
template <int kBits>
struct StoredGroup {
  static constexpr int kRaisedBits = kBits;
  const uint8_t* words;
  const uint8_t* scale_bytes;

  PLANISH_AVX2_INLINE StoredGroup(const uint8_t* panel, int64_t group)
      : words(panel + IntegerPanel::words_offset(kBits, group)),
        scale_bytes(panel + IntegerPanel::scales_offset(kBits, group)) {
    PLANISH_UNROLL
    for (int line = 0; line <= kBits; ++line) __builtin_prefetch(words + kPrefetchDistance + 64 * line);
  }

  PLANISH_AVX2_INLINE __m256i word(int index, int half) const {
    return load(words + (index * kHalves + half) * kVectorBytes);
  }

  PLANISH_AVX2_INLINE __m256i codes(int step, int half) const {
    if constexpr (kBits == 8) return word(step, half);
    const __m256i nibbles = step % 2 ? _mm256_srli_epi16(word(step / 2, half), 4) : word(step / 2, half);
    const __m256i low = nibbles & _mm256_set1_epi8(15);
    if constexpr (kBits == 4) return low;
    constexpr int kWidth = kBits - 4;
    const int shift = 4 - step * kWidth % 8;
    __m256i high = word(4 + step * kWidth / 8, half);
    if (shift != 0) high = shift > 0 ? _mm256_slli_epi16(high, shift) : _mm256_srli_epi16(high, -shift);
    return low | (high & _mm256_set1_epi8(static_cast<char>(((1 << kWidth) - 1) << 4)));
  }

  /// Each output's scale in both halves of its lane.
  PLANISH_AVX2_INLINE __m256i scales(int half) const {
    const __m128i bytes = _mm_loadl_epi64(reinterpret_cast<const __m128i*>(scale_bytes + 8 * half));
    return _mm256_cvtepi8_epi16(_mm_unpacklo_epi8(bytes, bytes));
  }
};

/// A group with a byte for each code. For many rows: the panel is unpacked once, and stays in the cache.
template <int kBits>
struct UnpackedGroup {
  static constexpr int kRaisedBits = kBits;
  const uint8_t* bytes;

  PLANISH_AVX2_INLINE UnpackedGroup(const uint8_t* panel, int64_t group)
      : bytes(panel + group * kIntegerScratchPerGroup) {}
  PLANISH_AVX2_INLINE __m256i codes(int step, int half) const {
    return load(bytes + (step * kHalves + half) * kVectorBytes);
  }
  PLANISH_AVX2_INLINE __m256i scales(int half) const { return codes(kStepsPerGroup, half); }
};

// 4-bit codes are raised as 5-bit ones are, so the two share their kernel.
template <int kBits>
PLANISH_AVX2 void unpack(const IntegerPanel& panel, std::byte* scratch) {
  auto* out = reinterpret_cast<__m256i*>(scratch);
  for (int64_t group = 0; group < panel.groups; ++group) {
    const StoredGroup<kBits> stored(panel.data, group);
    PLANISH_UNROLL
    for (int index = 0; index < kStepsPerGroup * kHalves; ++index)
      *out++ = _mm256_add_epi8(stored.codes(index / kHalves, index % kHalves), _mm256_set1_epi8(kBits == 4 ? 8 : 0));
    for (int half = 0; half < kHalves; ++half) *out++ = stored.scales(half);
  }
}

template <int kBits>
PLANISH_AVX2_INLINE __m256i correction(const ActivationGroup& x, int first_step) {
  if constexpr (kBits == 6) return splat_word(&x.minus_32_half_sums[first_step / 4]);
  const __m256i sums = splat_word(&x.minus_16_sums);
  return kBits == 5 ? sums : _mm256_srai_epi16(sums, 1);
}

template <int kRows, class Group>
PLANISH_AVX2_INLINE void add_narrow_group(const Group& weights, const ActivationGroup* x, int64_t stride,
                                          __m256i (&totals)[kRows][kHalves]) {
  constexpr int kRun = Group::kRaisedBits == 6 ? 4 : 8;
  PLANISH_UNROLL
  for (int first = 0; first < kStepsPerGroup; first += kRun) {
    __m256i sums[kRows][kHalves];
    PLANISH_UNROLL
    for (int r = 0; r < kRows; ++r) sums[r][0] = sums[r][1] = correction<Group::kRaisedBits>(x[r * stride], first);
    PLANISH_UNROLL
    for (int step = first; step < first + kRun; ++step) {
      const __m256i codes[kHalves] = {weights.codes(step, 0), weights.codes(step, 1)};
      PLANISH_UNROLL
      for (int r = 0; r < kRows; ++r) {
        const __m256i quad = splat_word(&x[r * stride].codes[4 * step]);
        PLANISH_UNROLL
        for (int half = 0; half < kHalves; ++half) {
          sums[r][half] = _mm256_add_epi16(sums[r][half], _mm256_maddubs_epi16(codes[half], quad));
          pin(sums[r][half]);
        }
      }
    }
    PLANISH_UNROLL
    for (int half = 0; half < kHalves; ++half) {
      const __m256i scales = weights.scales(half);
      PLANISH_UNROLL
      for (int r = 0; r < kRows; ++r)
        totals[r][half] = _mm256_add_epi32(totals[r][half], _mm256_madd_epi16(sums[r][half], scales));
    }
  }
}

// A full byte times a full byte would saturate, so the weight's sign moves to the activation.
template <int kRows, class Group>
PLANISH_AVX2_INLINE void add_byte_group(const Group& weights, const ActivationGroup* x, int64_t stride,
                                        __m256i (&totals)[kRows][kHalves]) {
  PLANISH_UNROLL
  for (int half = 0; half < kHalves; ++half) {
    const __m256i scales = weights.scales(half);
    PLANISH_UNROLL
    for (int step = 0; step < kStepsPerGroup; ++step) {
      const __m256i codes = weights.codes(step, half) ^ _mm256_set1_epi8(-128);
      const __m256i magnitudes = _mm256_abs_epi8(codes);
      PLANISH_UNROLL
      for (int r = 0; r < kRows; ++r) {
        const __m256i quad = _mm256_sign_epi8(splat_word(&x[r * stride].codes[4 * step]), codes);
        totals[r][half] =
            _mm256_add_epi32(totals[r][half], _mm256_madd_epi16(_mm256_maddubs_epi16(magnitudes, quad), scales));
        pin(totals[r][half]);
      }
    }
    asm("" ::: "memory");  // the second half must load its activations again, not keep them in spilled registers
  }
}

template <int kRows, class Group>
PLANISH_AVX2 __attribute__((noinline)) void tile(const uint8_t* panel, const Int8Rows x, const FloatRows y) {
  __m256 results[kRows][kHalves] = {};
  for (int64_t first = 0; first < x.groups; first += kGroupsPerBlock) {
    __m256i totals[kRows][kHalves] = {};
    const int64_t end = std::min(x.groups, first + kGroupsPerBlock);
    for (int64_t group = first; group < end; ++group) {
      if constexpr (Group::kRaisedBits == 8)
        add_byte_group(Group(panel, group), x.codes + group, x.groups, totals);
      else
        add_narrow_group(Group(panel, group), x.codes + group, x.groups, totals);
    }
    PLANISH_UNROLL
    for (int r = 0; r < kRows; ++r) {
      const __m256 scale = _mm256_set1_ps(x.from(r).scales[first / kGroupsPerBlock]);
      PLANISH_UNROLL
      for (int half = 0; half < kHalves; ++half)
        results[r][half] = _mm256_fmadd_ps(_mm256_cvtepi32_ps(totals[r][half]), scale, results[r][half]);
    }
  }
  PLANISH_UNROLL
  for (int r = 0; r < kRows; ++r) {
    _mm256_storeu_ps(y.row(r), results[r][0]);
    _mm256_storeu_ps(y.row(r) + 8, results[r][1]);
  }
}

template <int kRows, class Group>
void tiles(const uint8_t* panel, const Int8Rows& x, int64_t rows, FloatRows y) {
  int64_t row = 0;
  for (; row + kRows <= rows; row += kRows) tile<kRows, Group>(panel, x.from(row), y.from(row));
  if constexpr (kRows > 1)
    if (row < rows) tiles<kRows - 1, Group>(panel, x.from(row), rows - row, y.from(row));
}

template <int kBits>
void multiply_narrow(const IntegerPanel& panel, const Int8Rows& x, int64_t rows, FloatRows y, std::byte* scratch) {
  constexpr int kStoredRows = 4;
  constexpr int kUnpackedRows = 6;
  if (rows <= kStoredRows) return tiles<kStoredRows, StoredGroup<kBits>>(panel.data, x, rows, y);
  unpack<kBits>(panel, scratch);
  tiles<kUnpackedRows, UnpackedGroup<std::max(kBits, 5)>>(reinterpret_cast<const uint8_t*>(scratch), x, rows, y);
}

void multiply_int8(const IntegerPanel& panel, const Int8Rows& x, int64_t rows, FloatRows y, std::byte* scratch) {
  if (panel.bits == 4) return multiply_narrow<4>(panel, x, rows, y, scratch);
  if (panel.bits == 5) return multiply_narrow<5>(panel, x, rows, y, scratch);
  if (panel.bits == 6) return multiply_narrow<6>(panel, x, rows, y, scratch);
  tiles<4, StoredGroup<8>>(panel.data, x, rows, y);
}

PLANISH_AVX2_INLINE float peak_magnitude(const float* x, int64_t count) {
  __m256i peaks = _mm256_setzero_si256();  // as integers, NaNs compare above everything
  for (int64_t i = 0; i < count; i += 8)
    peaks = _mm256_max_epi32(peaks, _mm256_castps_si256(_mm256_loadu_ps(x + i)) & _mm256_set1_epi32(0x7fffffff));
  peaks = _mm256_max_epi32(peaks, _mm256_permute2x128_si256(peaks, peaks, 1));
  peaks = _mm256_max_epi32(peaks, _mm256_shuffle_epi32(peaks, 0b01001110));
  peaks = _mm256_max_epi32(peaks, _mm256_shuffle_epi32(peaks, 0b10110001));
  return std::bit_cast<float>(_mm256_cvtsi256_si32(peaks));
}

PLANISH_AVX2_INLINE __m256i as_bytes(const __m256i (&words)[4]) {
  const __m256i packed =
      _mm256_packs_epi16(_mm256_packs_epi32(words[0], words[1]), _mm256_packs_epi32(words[2], words[3]));
  return _mm256_permutevar8x32_epi32(packed, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
}

PLANISH_AVX2_INLINE void store_group(__m256i codes, ActivationGroup& out) {
  _mm256_storeu_si256(reinterpret_cast<__m256i*>(out.codes.data()), codes);

  __m256i sums = _mm256_sub_epi16(_mm256_setzero_si256(), _mm256_maddubs_epi16(_mm256_set1_epi8(16), codes));
  sums = _mm256_add_epi16(sums, _mm256_shuffle_epi32(sums, 0b01001110));
  sums = _mm256_add_epi16(sums, _mm256_shuffle_epi32(sums, 0b10110001));
  const __m128i first = _mm256_castsi256_si128(sums);
  const __m128i second = _mm256_extracti128_si256(sums, 1);
  _mm_storeu_si32(&out.minus_16_sums, _mm_add_epi16(first, second));
  _mm_storeu_si64(&out.minus_32_half_sums, _mm_slli_epi16(_mm_unpacklo_epi32(first, second), 1));
  out.minus_sum = (out.minus_16_sums[0] + out.minus_16_sums[1]) / 16;
}

PLANISH_AVX2_INLINE void encode_group(const float* x, __m256 inverse_scale, ActivationGroup& out) {
  __m256i words[4];
  PLANISH_UNROLL
  for (int i = 0; i < 4; ++i) words[i] = _mm256_cvtps_epi32(_mm256_loadu_ps(x + 8 * i) * inverse_scale);
  store_group(as_bytes(words), out);
}

PLANISH_AVX2 bool round_to_codes(const float* x, int64_t n, float factor, float scale, float zero_point,
                                 int8_t* codes) {
  __m256 nans = _mm256_setzero_ps();
  const int64_t whole = n / kGroup * kGroup;
  for (int64_t first = 0; first < whole; first += kGroup) {
    __m256i words[4];
    PLANISH_UNROLL
    for (int i = 0; i < 4; ++i) {
      const __m256 steps = _mm256_loadu_ps(x + first + 8 * i) * factor / scale;
      const __m256 code = _mm256_round_ps(steps, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC) + zero_point;
      nans = _mm256_or_ps(nans, _mm256_cmp_ps(code, code, _CMP_UNORD_Q));
      words[i] = _mm256_cvtps_epi32(_mm256_min_ps(_mm256_max_ps(code, _mm256_set1_ps(-127)), _mm256_set1_ps(127)));
    }
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(codes + first), as_bytes(words));
  }
  const bool is_sound = _mm256_movemask_ps(nans) == 0;
  if (whole == n) return is_sound;
  std::array<float, kGroup> rest{};
  std::array<int8_t, kGroup> rest_codes{};
  std::copy(x + whole, x + n, rest.begin());
  const bool is_rest_sound = round_to_codes(rest.data(), kGroup, factor, scale, zero_point, rest_codes.data());
  std::copy_n(rest_codes.begin(), n - whole, codes + whole);
  return is_sound && is_rest_sound;
}

PLANISH_AVX2 void group_codes(const int8_t* codes, float scale, const Int8Rows& out) {
  std::fill_n(out.scales, out.blocks(), scale);
  for (ActivationGroup *group = out.codes, *end = group + out.groups; group != end; ++group, codes += kGroup)
    store_group(_mm256_loadu_si256(reinterpret_cast<const __m256i*>(codes)), *group);
}

PLANISH_AVX2 void encode_row(const float* x, const Int8Rows& out) {
  for (int64_t first = 0; first < out.groups; first += kGroupsPerBlock) {
    const int64_t end = std::min(out.groups, first + kGroupsPerBlock);
    const float peak = peak_magnitude(x + first * kGroup, (end - first) * kGroup);
    out.scales[first / kGroupsPerBlock] = std::isfinite(peak) ? peak / 127 : NAN;
    const __m256 inverse = _mm256_set1_ps(peak < Encode::kNegligible ? 0 : 127 / peak);
    for (int64_t group = first; group < end; ++group) encode_group(x + group * kGroup, inverse, out.codes[group]);
  }
}

}  // namespace

void use_avx2_integer_kernels(Isa& isa) {
  isa.multiply_int8 = multiply_int8;
  isa.encode_row = encode_row;
  isa.round_to_codes = round_to_codes;
  isa.group_codes = group_codes;
}

}  // namespace planish::cpu

#endif
