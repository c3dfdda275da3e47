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

bool round_to_codes(const float* x, int64_t n, const Rounding& shared, int8_t* codes) {
  const Rounding r = shared;  // a copy cannot alias the results
  // With fused multiply-adds, one correction makes a product with the reciprocal as exact as a division.
  const bool multiplies = HWY_NATIVE_FMA && r.scale >= Encode::kNegligible && r.scale <= 1 / Encode::kNegligible;
  const float inverse = 1 / r.scale;
  const float reach = 512 * r.scale;
  const Floats wide;
  auto wide_nans = hn::IsNaN(hn::Zero(wide));
  bool has_nan = false;
  for_lanes(n, [&](auto d, int64_t i) HWY_ATTR {
    auto value = hn::LoadU(d, x + i);
    if (r.factors) value *= hn::LoadU(d, r.factors + i);
    if (multiplies) {
      value = bounded(d, value, {-reach, reach});
      const auto rough = value * hn::Set(d, inverse);
      value = hn::MulAdd(hn::NegMulAdd(rough, hn::Set(d, r.scale), value), hn::Set(d, inverse), rough);
    } else {
      value = value / hn::Set(d, r.scale);
    }
    value = bounded(d, hn::Round(value) + hn::Set(d, r.zero_point), {-127, 127});
    if constexpr (std::is_same_v<decltype(d), Floats>)
      wide_nans = hn::Or(wide_nans, hn::IsNaN(value));
    else
      has_nan |= std::isnan(hn::GetLane(value));
    store_codes(d, whole_numbers(d, value), r.raise, codes + i);
  });
  return !has_nan && hn::AllFalse(wide, wide_nans);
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

}  // namespace
}  // namespace planish::cpu
HWY_AFTER_NAMESPACE();
