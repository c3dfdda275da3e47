#pragma once

// Overlapping codebooks by byte shuffles. The instruction set supplies looked_up(), which finds each byte of a Line in
// a table of 16.

#include "backends/cpu/isa/integer_tiles-inl.h"

PLANISH_BEGIN_TARGET
namespace planish::cpu {
namespace {

constexpr int kLineLanes = sizeof(Line);
using LineShorts = uint16_t __attribute__((vector_size(kLineLanes)));
using LineInts = int32_t __attribute__((vector_size(kLineLanes)));
using LineReals = float __attribute__((vector_size(kLineLanes)));

HWY_INLINE Line high_nibbles(Line bytes) { return as<Line>(as<LineShorts>(bytes) >> 4) & 15; }

/// Sums of bytes, for the even and the odd lanes. Adding whole pairs saves masking the even ones.
struct ByteSums {
  LineShorts pairs{};
  LineShorts odd{};

  HWY_INLINE void add(Line bytes) {
    pairs += as<LineShorts>(bytes);
    odd += as<LineShorts>(bytes) >> 8;
  }
  /// Of the lanes that leave `rest` when divided by 4.
  HWY_INLINE LineInts of_lanes(int rest) const {
    const auto both = as<LineInts>(rest % 2 ? odd : pairs - (odd << 8));
    return rest < 2 ? both & 0xffff : both >> 16;
  }
};

constexpr int kParts = kStripWidth / kLineLanes;
using LineFetcher = StreamFetcher<2 * kStripWidth>;
/// For each part of a strip, of the entries' low and high halves.
using EntrySums = std::array<std::array<ByteSums, 2>, kParts>;

#if PLANISH_VECTOR_BYTES == 64
/// From vectors of four quarters, for the first and the last 16 outputs: the sum of quarters kFirst and kFirst + 2.
template <int kFirst, size_t... kLane>
HWY_INLINE LineShorts joined(const WrappingShorts (&halves)[2], std::index_sequence<kLane...>) {
  return __builtin_shufflevector(halves[0], halves[1], (kLane / 8 * 32 + kFirst * 8 + kLane % 8)...) +
         __builtin_shufflevector(halves[0], halves[1], (kLane / 8 * 32 + kFirst * 8 + 16 + kLane % 8)...);
}

// A vector is twice as wide as a strip. So one shuffle takes both halves of both tables of a line, for 16 outputs.
template <int kLines>
HWY_INLINE void add_lines(const uint8_t* lines, const OverlapTables::Table* tables, LineFetcher& fetcher,
                          WrappingShorts (&pairs)[2], WrappingShorts (&odd)[2]) {
  constexpr Quads kShifts = {0, 0, 0, 0, 0, 0, 0, 0, 4, 4, 4, 4, 4, 4, 4, 4};
  PLANISH_UNROLL
  for (int line = 0; line < kLines; line += 2) fetcher.turn();
  PLANISH_UNROLL
  for (int half = 0; half < 2; ++half) {
    Octets bytes{};
    PLANISH_UNROLL
    for (int line = 0; line < kLines; ++line) {
      const Octets chosen = as<Octets>(as<Quads>(repeated(lines + line * kStripWidth + half * 16)) >> kShifts) & 15;
      bytes += as<Octets>(table_bytes(load<Ints>(tables + 2 * line), as<Ints>(chosen)));
    }
    pairs[half] += as<WrappingShorts>(bytes);
    odd[half] += as<WrappingShorts>(bytes) >> 8;
  }
}

HWY_INLINE EntrySums sum_entries(const uint8_t* lines, int64_t count, const OverlapTables::Table* tables,
                                 LineFetcher& fetcher) {
  WrappingShorts pairs[2] = {};
  WrappingShorts odd[2] = {};
  PLANISH_KEEP_ROLLED
  for (; count >= 4; count -= 4, lines += 4 * kStripWidth, tables += 8)
    add_lines<4>(lines, tables, fetcher, pairs, odd);
  if (count) add_lines<2>(lines, tables, fetcher, pairs, odd);
  constexpr auto kEach = std::make_index_sequence<kLineLanes / 2>{};
  return {{{{{joined<0>(pairs, kEach), joined<0>(odd, kEach)}, {joined<1>(pairs, kEach), joined<1>(odd, kEach)}}}}};
}
#else
HWY_INLINE EntrySums sum_entries(const uint8_t* lines, int64_t count, const OverlapTables::Table* tables,
                                 LineFetcher& fetcher) {
  EntrySums sums;
  PLANISH_KEEP_ROLLED
  for (const auto* end = tables + 2 * count; tables < end; tables += 4, lines += 2 * kStripWidth) {
    fetcher.turn();
    PLANISH_UNROLL
    for (int part = 0; part < kParts; ++part) {
      Line low{};
      Line high{};
      PLANISH_UNROLL
      for (int index = 0; index < 4; ++index) {
        const auto bytes = load<Line>(lines + index / 2 * kStripWidth + part * kLineLanes);
        const Line chosen = index % 2 ? high_nibbles(bytes) : bytes & 15;
        low += looked_up(tables[index].low.data(), chosen);
        high += looked_up(tables[index].high.data(), chosen);
      }
      sums[part][0].add(low);
      sums[part][1].add(high);
    }
  }
  return sums;
}
#endif

void look_up_overlap_strip(const OverlapStrip& strip, int64_t groups, const OverlapTables* tables, float* y) {
  LineReals results[kParts][4] = {};
  LineFetcher fetcher(strip.data);
  for (int64_t first = 0; first < groups; first += kGroupsPerBlock, ++tables) {
    const int64_t lines = OverlapStrip::lines_in(strip.code.density, std::min(kGroupsPerBlock, groups - first));
    const EntrySums sums = sum_entries(strip.line_of_group(first), lines, tables->tables.data(), fetcher);
    PLANISH_UNROLL
    for (int i = 0; i < 4 * kParts; ++i) {
      const LineInts total = sums[i / 4][0].of_lanes(i % 4) +
                             (sums[i / 4][1].of_lanes(i % 4) << OverlapTables::kHalfBits) -
                             static_cast<int32_t>(2 * lines * OverlapTables::kRaise);
      results[i / 4][i % 4] += __builtin_convertvector(total, LineReals) * tables->unit;
    }
  }
  for (int output = 0; output < kStripWidth; ++output)
    y[output] = results[output / kLineLanes][output % 4][output % kLineLanes / 4];
}

/// Within each 16 bytes, as x86 does it: the elements of `kBytes` from one half of a and of b, in turn.
template <int kBytes, int kHalf, size_t... kLane>
HWY_INLINE Line interleaved(Line a, Line b, std::index_sequence<kLane...>) {
  return __builtin_shufflevector(a, b,
                                 (kLane / kBytes % 2 * kLineLanes + kLane / 16 * 16 + kHalf * 8 +
                                  kLane % 16 / (2 * kBytes) * kBytes + kLane % kBytes)...);
}

HWY_INLINE void store_as_quads(const Line* columns, uint8_t (*outputs)[4]) {
  constexpr auto kEach = std::make_index_sequence<kLineLanes>{};
  const Line pairs[2][2] = {
      {interleaved<1, 0>(columns[0], columns[1], kEach), interleaved<1, 0>(columns[2], columns[3], kEach)},
      {interleaved<1, 1>(columns[0], columns[1], kEach), interleaved<1, 1>(columns[2], columns[3], kEach)}};
  PLANISH_UNROLL
  for (int half = 0; half < 2; ++half) {
    const Line quads[2] = {interleaved<2, 0>(pairs[half][0], pairs[half][1], kEach),
                           interleaved<2, 1>(pairs[half][0], pairs[half][1], kEach)};
    PLANISH_UNROLL
    for (int i = 0; i < 2 * kLineLanes / 16; ++i)
      std::memcpy(outputs[i / 2 * 16 + half * 8 + i % 2 * 4],
                  reinterpret_cast<const uint8_t*>(&quads[i % 2]) + i / 2 * 16, 16);
  }
}

/// Adds the nibbles of one period to its columns, and to the `tails` that reach into the next.
template <int kDensity>
HWY_INLINE void add_period(const OverlapTaps& taps, const uint8_t* lines, int64_t period, Line (&tails)[8],
                           Line (&columns)[8]) {
  PLANISH_UNROLL
  for (int column = 0; column < 8; ++column) {
    columns[column] = tails[column];
    tails[column] = Line{} + uint8_t{ExpandedBlock::kRaise};
  }
  PLANISH_UNROLL
  for (int phase = 0; phase < kDensity; ++phase) {
    const uint64_t nibble = period * kDensity + phase;
    const Line chosen =
        as<Line>(load<LineShorts>(lines + nibble / 2 * kStripWidth) >> static_cast<int>(nibble % 2 * 4)) & 15;
    PLANISH_UNROLL
    for (int tap = 0; tap < OverlapCode::kTaps; ++tap) {
      const int column = OverlapCode::start(kDensity, phase) + tap;
      (column < 8 ? columns[column] : tails[column - 8]) += looked_up(taps.bytes[phase][tap], chosen);
    }
  }
}

template <int kDensity = OverlapCode::kDensest>
void expand_overlap(const OverlapStrip& strip, int64_t first, int64_t groups, ExpandedBlock& out) {
  if constexpr (kDensity > OverlapCode::kSparsest)
    if (strip.code.density < kDensity) return expand_overlap<kDensity - 1>(strip, first, groups, out);
  constexpr int64_t kPeriods = kGroup / OverlapCode::kPeriod;
  const OverlapTaps& taps = OverlapTaps::of(kDensity);
  for (int lane = 0; lane < kStripWidth; lane += kLineLanes) {
    Line tails[8];
    Line columns[8];
    std::fill_n(tails, 8, Line{} + uint8_t{ExpandedBlock::kRaise});
    PLANISH_KEEP_ROLLED
    for (int64_t period = first ? -1 : 0; period < groups * kPeriods; ++period) {
      add_period<kDensity>(taps, strip.data + lane, first * kPeriods + period, tails, columns);
      if (period < 0) continue;
      store_as_quads(columns, out.quads[2 * period] + lane);
      store_as_quads(columns + 4, out.quads[2 * period + 1] + lane);
    }
  }
}

struct ExpandedSums {
  using Class = StoredClass<OverlapCode::kBits, kStepsPerGroup>;
  const ExpandedBlock* block;

  HWY_INLINE Ints codes(int64_t group, int step, int vector) const {
    return load<Ints>(block->quads[group * kStepsPerGroup + step][vector * kIntLanes]);
  }
  static HWY_INLINE Ints scales(int64_t, int) { return Ints{} + (kInPairs ? kPairOfOnes : 1); }
};

}  // namespace
}  // namespace planish::cpu
PLANISH_END_TARGET
