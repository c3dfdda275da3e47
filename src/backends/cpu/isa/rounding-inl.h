#pragma once

// Rounding activations.

#include "backends/cpu/isa/vector-inl.h"
#include "ops/quantization.h"

HWY_BEFORE_NAMESPACE();
namespace planish::cpu {
namespace {

template <class D, class Codes>
HWY_INLINE void store_codes(D, Codes codes, int raise, int8_t* to) {
  const hn::Rebind<int8_t, D> bytes;
  hn::StoreU(hn::DemoteTo(bytes, codes) ^ hn::Set(bytes, static_cast<int8_t>(raise)), bytes, to);
}

void encode_block(const float* x, int64_t groups, bool scales_by_group, int raise, ActivationBlock& out) {
  const Floats d;
  const hn::RebindToSigned<Floats> integers;
  const int64_t length = scales_by_group ? kGroup : groups * kGroup;
  for (int64_t first = 0; first < groups * kGroup; first += length) {
    auto peaks = hn::Zero(integers);  // as integers, NaNs compare above everything
    for (int64_t i = first; i < first + length; i += kLanes)
      peaks = hn::Max(peaks, hn::BitCast(integers, hn::Abs(hn::LoadU(d, x + i))));
    const auto peak = std::bit_cast<float>(hn::GetLane(hn::MaxOfLanes(integers, peaks)));
    std::fill_n(&out.scales[first / kGroup], length / kGroup, std::isfinite(peak) ? peak / 127 : NAN);
    const FloatVector inverse = hn::Set(d, peak < Encode::kNegligible ? 0 : 127 / peak);
    for (int64_t i = first; i < first + length; i += kLanes)
      store_codes(d, hn::NearestInt(hn::LoadU(d, x + i) * inverse), raise, out.codes.data() + i);
  }
}

template <class D, class Words>
HWY_INLINE void store_low_bytes(D, Words words, uint8_t offset, uint8_t* to) {
  const hn::Rebind<uint8_t, D> bytes;
  hn::StoreU(hn::TruncateTo(bytes, words) + hn::Set(bytes, offset), bytes, to);
}

/// Of four vectors, which AVX2 narrows in hardly more steps than one.
template <class WordsAt>
HWY_INLINE void store_low_bytes(const WordsAt& words_at, uint8_t offset, uint8_t* to) {
#if HWY_TARGET == HWY_AVX2
  const auto low = [&](int index) HWY_ATTR { return _mm256_and_si256(words_at(index).raw, _mm256_set1_epi32(0xff)); };
  const __m256i mixed = _mm256_packus_epi16(_mm256_packus_epi32(low(0), low(1)), _mm256_packus_epi32(low(2), low(3)));
  const hn::Full256<uint8_t> bytes;
  const hn::Vec256<uint8_t> ordered{_mm256_permutevar8x32_epi32(mixed, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7))};
  hn::StoreU(ordered + hn::Set(bytes, offset), bytes, to);
#else
  PLANISH_UNROLL
  for (int index = 0; index < 4; ++index) store_low_bytes(Floats{}, words_at(index), offset, to + index * kLanes);
#endif
}

template <bool kHasFactors, bool kMultiplies>
bool round_rows(ConstRows rows, int64_t count, int64_t n, const Rounding& shared, StridedRows<int8_t> out) {
  constexpr int64_t kFloatsAhead = 512;
  const Rounding r = shared;  // a copy cannot alias the results
  const float inverse = 1 / r.scale;
  const Bounds quotients{r.lowest_code - r.zero_point, 127 - r.zero_point};
  const Bounds values{quotients.lowest * r.scale, quotients.highest * r.scale};
  const auto offset = static_cast<uint8_t>(static_cast<int>(r.zero_point) + r.raise);
  FloatVector wide_sum = hn::Zero(Floats{});  // of bounded numbers, so it shows any NaN
  float sum = 0;
  const float* x = rows.data;
  uint8_t* codes = nullptr;
  const auto quotient = [&](auto d, int64_t i) HWY_ATTR {
    auto value = hn::LoadU(d, x + i);
    if constexpr (kHasFactors) value *= hn::LoadU(d, r.factors + i);
    if constexpr (kMultiplies) {
      value = bounded(d, value, values);
      const auto rough = value * hn::Set(d, inverse);
      value = hn::MulAdd(hn::NegMulAdd(rough, hn::Set(d, r.scale), value), hn::Set(d, inverse), rough);
    } else {
      value = bounded(d, value / hn::Set(d, r.scale), quotients);
    }
    if constexpr (std::is_same_v<decltype(d), Floats>)
      wide_sum += value;
    else
      sum += hn::GetLane(value);
    // Beside this no bits are left for a fraction, and the lowest hold the nearest integer.
    return hn::BitCast(hn::RebindToUnsigned<decltype(d)>{}, value + hn::Set(d, 0x1.8p23F));
  };
  const auto round = [&](auto d, int64_t i) HWY_ATTR { store_low_bytes(d, quotient(d, i), offset, codes + i); };
  const int64_t ahead = count > 1 ? round_up(kFloatsAhead, rows.stride) : kFloatsAhead;
  for (int64_t row = 0; row < count; ++row) {
    x = rows.row(row);
    codes = reinterpret_cast<uint8_t*>(out.row(row));
    int64_t i = 0;
    for (; i + 4 * kLanes <= n; i += 4 * kLanes) {
      for (int line = 0; line < 4 * kLanes; line += kPanelWidth) __builtin_prefetch(x + ahead + i + line);
      store_low_bytes([&](int index) HWY_ATTR { return quotient(Floats{}, i + index * kLanes); }, offset, codes + i);
    }
    // The last vector overlaps the one before it, which is faster than single lanes.
    if (n < kLanes) for_lanes(n, round);
    for (; n >= kLanes && i < n; i += kLanes) round(Floats{}, std::min(i, n - kLanes));
  }
  return !std::isnan(sum) && hn::AllFalse(Floats{}, hn::IsNaN(wide_sum));
}

bool round_to_codes(ConstRows x, int64_t rows, int64_t n, const Rounding& r, StridedRows<int8_t> codes) {
  // With fused multiply-adds, one correction makes a product with the reciprocal as exact as a division.
  if (HWY_NATIVE_FMA && r.scale >= Encode::kNegligible && r.scale <= 1 / Encode::kNegligible)
    return r.factors ? round_rows<true, true>(x, rows, n, r, codes) : round_rows<false, true>(x, rows, n, r, codes);
  return r.factors ? round_rows<true, false>(x, rows, n, r, codes) : round_rows<false, false>(x, rows, n, r, codes);
}

void round_to_grid(const float* x, CodeGrid grid, int64_t n, float* y) {
  for_lanes(n, [&](auto d, int64_t i) HWY_ATTR {
    const auto scale = hn::Set(d, grid.scale);
    const auto top = hn::Set(d, grid.top);
    const auto scaled = hn::LoadU(d, x + i) / scale;
    auto number = hn::Min(hn::Abs(scaled), top);
    if (grid.is_fp8) {
      // Beside 2^20 times its own power of two, a number keeps three bits of fraction.
      const auto exponent_bits = hn::BitCast(d, hn::Set(hn::RebindToUnsigned<decltype(d)>{}, 0x7f800000U));
      const auto large = hn::Max(hn::And(number, exponent_bits), hn::Set(d, 0x1p-6F)) * hn::Set(d, 0x1p20F);
      number = hn::CopySignToAbs(number + large - large, scaled);
    } else {
      const auto zero = hn::Set(d, grid.zero_point);
      number = hn::Max(hn::Min(hn::Round(scaled) + zero, top), hn::Zero(d)) - zero;
    }
    hn::StoreU(hn::IfThenElse(hn::IsNaN(scaled), scaled, number * scale), d, y + i);
  });
}

void scale_codes(const uint8_t* codes, float factor, float shift, const float* shifts, int64_t n, float* y) {
  for_lanes(n, [&](auto d, int64_t i) HWY_ATTR {
    const auto words =
        hn::PromoteTo(hn::RebindToSigned<decltype(d)>{}, hn::LoadU(hn::Rebind<uint8_t, decltype(d)>{}, codes + i));
    hn::StoreU(
        hn::MulAdd(hn::ConvertTo(d, words), hn::Set(d, factor), shifts ? hn::LoadU(d, shifts + i) : hn::Set(d, shift)),
        d, y + i);
  });
}

}  // namespace
}  // namespace planish::cpu
HWY_AFTER_NAMESPACE();
