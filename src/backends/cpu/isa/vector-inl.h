#pragma once

// The files named -inl.h are compiled once for each instruction set, by a source file that picks Highway's target
// before including them. The target comes from attributes, not from compiler flags, so that no inline function of
// the standard library is built with instructions that the machine may lack.

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <numbers>

#include "backends/cpu/isa.h"
#include "backends/cpu/isa/lookahead.h"

#define HWY_COMPILE_ONLY_STATIC
#include <hwy/highway.h>

#define PLANISH_AVX2_OR_WIDER (HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3)

HWY_BEFORE_NAMESPACE();
namespace planish::cpu {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::CappedTag<float, kPanelWidth>;
using EightFloats = hn::CappedTag<float, 8>;
using OneFloat = hn::CappedTag<float, 1>;
using FloatVector = hn::Vec<Floats>;
constexpr int kLanes = hn::MaxLanes(Floats{});
constexpr int kPanelVectors = kPanelWidth / kLanes;
constexpr int kFloatRegisters = HWY_TARGET == HWY_AVX3 || HWY_ARCH_ARM_A64 ? 32 : 16;

/// Calls `body(tag, index)` on whole vectors and then on single lanes.
template <class Body>
HWY_INLINE void for_lanes(int64_t count, const Body& body) {
  int64_t index = 0;
  for (; index + kLanes <= count; index += kLanes) body(Floats{}, index);
  for (; index < count; ++index) body(OneFloat{}, index);
}

template <class D>
HWY_INLINE auto load_floats(D d, const float* from) {
  return hn::LoadU(d, from);
}

template <class D>
HWY_INLINE auto load_floats(D d, const Half* from) {
  return hn::PromoteTo(d, hn::LoadU(hn::Rebind<hwy::float16_t, D>{}, reinterpret_cast<const hwy::float16_t*>(from)));
}

template <class D>
HWY_INLINE auto load_floats(D d, const BFloat16* from) {
  const auto narrow = hn::LoadU(hn::Rebind<uint16_t, D>{}, reinterpret_cast<const uint16_t*>(from));
  return hn::BitCast(d, hn::ShiftLeft<16>(hn::PromoteTo(hn::RebindToUnsigned<D>{}, narrow)));
}

template <class D>
HWY_INLINE auto load_floats(D d, const int8_t* from) {
  return hn::ConvertTo(d, hn::PromoteTo(hn::RebindToSigned<D>{}, hn::LoadU(hn::Rebind<int8_t, D>{}, from)));
}

/// Calls `body` with the rows' data as a pointer to their own type.
template <class Body>
HWY_INLINE void with_typed_rows(const FloatWeightRows& rows, const Body& body) {
  if (rows.dtype == DType::f16) return body(reinterpret_cast<const Half*>(rows.data));
  if (rows.dtype == DType::bf16) return body(reinterpret_cast<const BFloat16*>(rows.data));
  if (rows.dtype == DType::i8) return body(reinterpret_cast<const int8_t*>(rows.data));
  body(reinterpret_cast<const float*>(rows.data));
}

template <class D, class V>
HWY_INLINE float lane_sum(D d, V v) {
  return hn::GetLane(hn::SumOfLanes(d, v));
}

template <class D, class V>
HWY_INLINE V bounded(D d, V x, Bounds bounds) {
  const V lowest = hn::Set(d, bounds.lowest);
  const V highest = hn::Set(d, bounds.highest);
  if constexpr (PLANISH_AVX2_OR_WIDER) return hn::Min(highest, hn::Max(lowest, x));  // x86 passes on a second NaN
  return hn::IfThenElse(x < lowest, lowest, hn::IfThenElse(x > highest, highest, x));
}

/// e^x within two units in the last place, for x in [-87, 87].
template <class D, class V>
HWY_INLINE V bounded_exp(D d, V x) {
  const hn::RebindToSigned<D> integers;
  const V shift = hn::Set(d, 0x1.8p23F);  // leaves the nearest integer in the low bits
  const V shifted = hn::MulAdd(x, hn::Set(d, std::numbers::log2e_v<float>), shift);
  const auto power = hn::BitCast(integers, shifted);
  const V whole = shifted - shift;
  // ln 2 in two parts, the first short enough for its product to be exact.
  const V rest = hn::NegMulAdd(whole, hn::Set(d, -2.12194440e-4F), hn::NegMulAdd(whole, hn::Set(d, 0.693359375F), x));
  V series = hn::Set(d, 1.0F / 720);
  PLANISH_UNROLL
  for (const float factor : {1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1.0F, 1.0F})
    series = hn::MulAdd(series, rest, hn::Set(d, factor));
  return hn::BitCast(d, hn::BitCast(integers, series) + hn::ShiftLeft<23>(power));
}

}  // namespace
}  // namespace planish::cpu
HWY_AFTER_NAMESPACE();
