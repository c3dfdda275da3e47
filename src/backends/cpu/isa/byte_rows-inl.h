#pragma once

// Exact products of bytes with weights that stay in the caller's rows, dense or 2:4.

#include "backends/cpu/isa/vector-inl.h"
#include "ops/byte_product.h"

HWY_BEFORE_NAMESPACE();
namespace planish::cpu {
namespace {

/// One value at a time, from `first` on.
HWY_INLINE int32_t sum_of_last_bytes(const ByteRows& p, int64_t row, int64_t output, int64_t first) {
  int32_t sum = 0;
  for (int64_t value = first; value < p.weights.stride; ++value)
    sum += p.weights.row(output)[value] *
           p.x.row(row)[p.places.data ? SparseRow::column_of(value, p.places.row(output)) : value];
  return sum;
}

#if HWY_TARGET == HWY_SCALAR

void multiply_byte_rows(const ByteRows& p) {
  for (int64_t row = 0; row < p.rows; ++row)
    for (int64_t output = 0; output < p.outputs; ++output)
      p.sums.row(row)[output] = sum_of_last_bytes(p, row, output, 0);
}

#else

using Shorts = hn::CappedTag<int16_t, SparseRow::kStepValues>;
using ShortSums = hn::Repartition<int32_t, Shorts>;
using ShortBytes = hn::Repartition<uint8_t, Shorts>;
constexpr int kShorts = hn::MaxLanes(Shorts{});

HWY_INLINE hn::Vec<Shorts> load_widened(const int8_t* from) {
  return hn::PromoteTo(Shorts{}, hn::LoadU(hn::Rebind<int8_t, Shorts>{}, from));
}

/// Highway may keep a sum in two parts.
struct PairSums {
  hn::Vec<ShortSums> first, second;

  HWY_INLINE PairSums() : first(hn::Zero(ShortSums{})), second(hn::Zero(ShortSums{})) {}
  HWY_INLINE void add(hn::Vec<Shorts> a, hn::Vec<Shorts> b) {
    first = hn::ReorderWidenMulAccumulate(ShortSums{}, a, b, first, second);
  }
  HWY_INLINE int32_t total() const { return hn::GetLane(hn::SumOfLanes(ShortSums{}, first + second)); }
};

template <int kRows, int kOutputs>
HWY_INLINE void dense_byte_tile(const ByteRows& p, int64_t row, int64_t output) {
  PairSums sums[kRows][kOutputs];
  int64_t k = 0;
  for (; k + kShorts <= p.weights.stride; k += kShorts) {
    PLANISH_UNROLL
    for (int o = 0; o < kOutputs; ++o) {
      if (kRows == 1) __builtin_prefetch(p.weights.row(output + o + kOutputs) + k);
      const auto weights = load_widened(p.weights.row(output + o) + k);
      PLANISH_UNROLL
      for (int r = 0; r < kRows; ++r) sums[r][o].add(load_widened(p.x.row(row + r) + k), weights);
    }
  }
  PLANISH_UNROLL
  for (int i = 0; i < kRows * kOutputs; ++i) {
    const int r = i / kOutputs;
    const int o = i % kOutputs;
    p.sums.row(row + r)[output + o] = sums[r][o].total() + sum_of_last_bytes(p, row + r, output + o, k);
  }
}

// A byte shuffle takes each value's activation into the upper half of a lane, which makes it 256 times too large.
template <int kRows>
HWY_INLINE void sparse_byte_tile(const ByteRows& p, int64_t row, int64_t output) {
  const hn::RebindToUnsigned<Shorts> d;
  alignas(16) static constexpr uint16_t kQuads[8] = {0x80, 0x80, 0x480, 0x480, 0x880, 0x880, 0xc80, 0xc80};
  const auto quads = hn::LoadDup128(d, kQuads);
  const int64_t steps = p.weights.stride / SparseRow::kStepValues;
  PairSums totals[kRows];
  for (int64_t first = 0; first < steps; first += SparseRow::kStepsInWord) {
    const uint8_t* places = p.places.row(output) + first / SparseRow::kStepsInWord * 2 * SparseRow::kStepValues;
    const int8_t* values = p.weights.row(output) + first * SparseRow::kStepValues;
    for (const void* soon : std::array<const void*, 3>{places + 512, values + 2048, values + 2048 + kLineBytes})
      __builtin_prefetch(soon);
    PairSums sums[kRows];
    for (int lane = 0; lane < SparseRow::kStepValues; lane += kShorts) {
      auto words = hn::BitCast(d, hn::LoadU(ShortBytes{}, places + 2 * lane));
      for (int64_t step = 0; step < std::min(SparseRow::kStepsInWord, steps - first); ++step) {
        const auto picks = hn::BitCast(ShortBytes{}, (hn::ShiftLeft<8>(words) & hn::Set(d, 0x300)) | quads);
        words = hn::ShiftRight<2>(words);
        const auto weights = load_widened(values + step * SparseRow::kStepValues + lane);
        PLANISH_UNROLL
        for (int r = 0; r < kRows; ++r) {
          const int8_t* x = p.x.row(row + r) + (first + step) * SparseRow::kStepColumns + 2 * lane;
          const auto bytes = hn::LoadU(ShortBytes{}, reinterpret_cast<const uint8_t*>(x));
          sums[r].add(hn::BitCast(Shorts{}, hn::TableLookupBytesOr0(bytes, picks)), weights);
        }
      }
    }
    PLANISH_UNROLL
    for (int r = 0; r < kRows; ++r) totals[r].first += hn::ShiftRight<8>(sums[r].first + sums[r].second);
  }
  PLANISH_UNROLL
  for (int r = 0; r < kRows; ++r) p.sums.row(row + r)[output] = totals[r].total();
}

template <int kRows, int kOutputs>
HWY_NOINLINE int64_t cover_byte_rows(const ByteRows& shared, int64_t row) {
  const ByteRows p = shared;  // a copy cannot alias the results
  for (; row + kRows <= p.rows; row += kRows) {
    int64_t output = 0;
    for (; p.places.data && output < p.outputs; ++output) sparse_byte_tile<kRows>(p, row, output);
    for (; output + kOutputs <= p.outputs; output += kOutputs) dense_byte_tile<kRows, kOutputs>(p, row, output);
    for (; output < p.outputs; ++output) dense_byte_tile<kRows, 1>(p, row, output);
  }
  return row;
}

void multiply_byte_rows(const ByteRows& p) { cover_byte_rows<1, 4>(p, cover_byte_rows<4, 2>(p, 0)); }

#endif

}  // namespace
}  // namespace planish::cpu
HWY_AFTER_NAMESPACE();
