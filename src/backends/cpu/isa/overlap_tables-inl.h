#pragma once

// The float side of products with overlapping codebooks.

#include "backends/cpu/isa/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace planish::cpu {
namespace {

using TableDots = float[kBlock][OverlapCode::kEntries];

// Returns the largest magnitude.
HWY_INLINE float find_table_dots(const float* x, int64_t periods, int density, TableDots& dots) {
  const Floats d;
  const OverlapTaps& books = OverlapTaps::of(density);
  FloatVector largest = hn::Zero(d);
  for (int phase = 0; phase < density; ++phase) {
    for (int lane = 0; lane < OverlapCode::kEntries; lane += kLanes) {
      FloatVector taps[OverlapCode::kTaps];
      PLANISH_UNROLL
      for (int tap = 0; tap < OverlapCode::kTaps; ++tap) taps[tap] = hn::Load(d, books.floats[phase][tap] + lane);
      const float* in = x + OverlapCode::start(density, phase);
      for (int64_t period = 0; period < periods; ++period, in += OverlapCode::kPeriod) {
        FloatVector sum = taps[0] * hn::Set(d, in[0]);
        PLANISH_UNROLL
        for (int tap = 1; tap < OverlapCode::kTaps; ++tap) sum = hn::MulAdd(taps[tap], hn::Set(d, in[tap]), sum);
        hn::Store(sum, d, dots[period * density + phase] + lane);
        largest = hn::Max(largest, hn::Abs(sum));
      }
    }
  }
  return hn::GetLane(hn::MaxOfLanes(d, largest));
}

HWY_INLINE void store_table(const float* dots, FloatVector factor, OverlapTables::Table& table) {
  const Floats d;
  const auto raised = [&](int lane) HWY_ATTR {
    return hn::NearestInt(hn::MulAdd(hn::Load(d, dots + lane), factor, hn::Set(d, OverlapTables::kRaise)));
  };
#if HWY_TARGET == HWY_AVX2
  const __m256i both = _mm256_packs_epi32(raised(0).raw, raised(8).raw);
  const __m256i halves =
      _mm256_packus_epi16(_mm256_and_si256(both, _mm256_set1_epi16((1 << OverlapTables::kHalfBits) - 1)),
                          _mm256_srli_epi16(both, OverlapTables::kHalfBits));
  _mm256_store_si256(reinterpret_cast<__m256i*>(&table),
                     _mm256_permutevar8x32_epi32(halves, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7)));
#else
  const hn::Rebind<uint8_t, Floats> bytes;
  for (int lane = 0; lane < OverlapCode::kEntries; lane += kLanes) {
    const auto entries = raised(lane);
    const auto mask = hn::Set(hn::RebindToSigned<Floats>{}, (1 << OverlapTables::kHalfBits) - 1);
    hn::StoreU(hn::DemoteTo(bytes, entries & mask), bytes, &table.low[lane]);
    hn::StoreU(hn::DemoteTo(bytes, hn::ShiftRight<OverlapTables::kHalfBits>(entries)), bytes, &table.high[lane]);
  }
#endif
}

void build_overlap_tables(const ActivationBlock& x, const ActivationBlock* next, int64_t groups, int density,
                          OverlapTables& out) {
  const Floats d;
  // In units of the larger scale, so that nothing overflows.
  const float next_scale = next ? next->scales[0] : 0;
  const float scale = std::isnan(next_scale) ? next_scale : std::max(x.scales[0], next_scale);
  const auto share_of = [&](float part) { return scale > 0 && scale < INFINITY ? part / scale : 0; };
  alignas(kLineBytes) float numbers[kBlock + OverlapCode::kTaps];
  for (int64_t index = 0; index < groups * kGroup; index += kLanes)
    hn::Store(load_floats(d, &x.codes[index]) * hn::Set(d, share_of(x.scales[0])), d, numbers + index);
  for (int index = 0; index < OverlapCode::kTaps; ++index)
    numbers[groups * kGroup + index] = next ? static_cast<float>(next->codes[index]) * share_of(next_scale) : 0;

  alignas(kLineBytes) TableDots dots;
  const int64_t periods = groups * kGroup / OverlapCode::kPeriod;
  const float unit = std::max(find_table_dots(numbers, periods, density, dots), 1e-20F) / (OverlapTables::kRaise - 1);
  for (int64_t nibble = 0; nibble < periods * density; ++nibble)
    store_table(dots[nibble], hn::Set(d, 1 / unit), out.tables[nibble]);
  out.unit = unit * scale;
}

void widen_expanded_block(const ExpandedBlock& block, int64_t groups, float* strip) {
  const hn::RebindToUnsigned<Floats> words;
  const hn::RebindToSigned<Floats> integers;
  for (int64_t quad = 0; quad < groups * kStepsPerGroup; ++quad) {
    for (int lane = 0; lane < kStripWidth; lane += kLanes) {
      const auto bytes = hn::Load(words, reinterpret_cast<const uint32_t*>(block.quads[quad][lane]));
      PLANISH_UNROLL
      for (int byte = 0; byte < 4; ++byte) {
        const auto raised = hn::BitCast(integers, hn::ShiftRightSame(bytes, 8 * byte) & hn::Set(words, 0xff));
        hn::StoreU(hn::ConvertTo(Floats{}, raised - hn::Set(integers, ExpandedBlock::kRaise)), Floats{},
                   strip + (4 * quad + byte) * kStripWidth + lane);
      }
    }
  }
}

}  // namespace
}  // namespace planish::cpu
HWY_AFTER_NAMESPACE();
