#pragma once

// Products of int8 activations and integer weights, a block at a time: which tiles serve how many rows.

#include "backends/cpu/isa/byte_tiles-inl.h"
#include "backends/cpu/isa/overlap_lookups-inl.h"
#include "backends/cpu/isa/run_powers-inl.h"

PLANISH_BEGIN_TARGET
namespace planish::cpu {
namespace {

/// Up to this many rows read weights as they are stored.
constexpr int64_t kStoredRows = 16;
/// Twelve sums and their totals fill 32 registers. With 16 the totals lie in memory, which costs little once a group.
constexpr int kUnpackedRows = 6;
/// One row leaves registers for this many vectors, which then share its activations.
constexpr int kRowVectors = std::min(kStripVectors, 4);

template <int kRows, int kVectors, class Tiles>
HWY_NOINLINE int64_t run_tiles(const Tiles& shared, const Int8Product& product, int64_t row, Lookahead ahead) {
  const Tiles tiles = shared;  // copies cannot alias the results
  const Int8Product p = product;
  const int64_t count = (p.rows - row) / kRows;
  const int vectors = static_cast<int>(ceil_div(p.to.width, kIntLanes));
  Fetcher fetcher(ahead, count * ceil_div(vectors, kVectors) * p.groups());
  for (const int64_t end = row + count * kRows; row < end; row += kRows) {
    PLANISH_KEEP_ROLLED
    for (int vector = 0; vector < vectors; vector += kVectors)
      tiles.template run<kRows, kVectors>(p, {p.x + row, row, vector}, fetcher);
  }
  return row;
}

/// Covers the rows with tiles of `kRows`, and the rest with smaller ones. The first to run looks ahead.
template <int kRows, int kVectors = 2, class Tiles>
HWY_INLINE void cover(const Tiles& tiles, const Int8Product& p, int64_t row = 0) {
  if (p.rows - row >= kRows) row = run_tiles<kRows, kVectors>(tiles, p, row, row == 0 ? p.ahead : Lookahead{});
  if constexpr (kRows > 1) cover<std::bit_floor(kRows - 1U)>(tiles, p, row);
}

template <class Class, class Source>
HWY_INLINE void unpack_codes(const Source& weights, int64_t groups, UnpackedBlock& out) {
  PLANISH_KEEP_ROLLED
  for (int64_t index = 0; index < groups * kStripVectors; ++index) {
    const int64_t group = index / kStripVectors;
    const int vector = static_cast<int>(index % kStripVectors);
    PLANISH_UNROLL
    for (int step = 0; step < kStepsPerGroup; ++step)
      out.codes[group][step][vector] =
          raised_otherwise<Source::Class::kRaise, Class::kRaise>(weights.codes(group, step, vector));
  }
}

template <int kBits>
void multiply_integers(const Int8Product& p, const uint8_t* data) {
  const StoredIntegers<kBits> stored{data};
  if (p.rows <= kStoredRows) return cover<8, 1>(IntegerTiles<StoredIntegers<kBits>>{stored}, p);
  using Class = std::conditional_t<kBits <= 4 && !kInPairs, CodeClass<4, 16, kStepsPerGroup>,
                                   UnpackedClass<kBits, kStepsPerGroup>>;
  UnpackedBlock block;
  unpack_codes<Class>(stored, p.groups(), block);
  for (int64_t group = 0; group < p.groups(); ++group)
    for (int vector = 0; vector < kStripVectors; ++vector)
      block.scales[group][vector] = stored.template scales<Class>(group, vector);
  cover<kUnpackedRows>(IntegerTiles<Unpacked<Class>>{{&block}}, p);
}

template <int kBits>
void stream_integers(const Int8Rows& x, const IntegerStrip& strip, float* y) {
  StreamFetcher<IntegerStrip::pair_bytes(kBits) / 2 * kRowVectors / kStripVectors> fetcher(strip.data);
  std::fill_n(y, kStripWidth, 0.0F);
  for (int64_t first = 0; first < strip.groups; first += kGroupsPerBlock) {
    const Int8Product p{.x = &x.at(0, first / kGroupsPerBlock),
                        .depth = std::min(kGroupsPerBlock, strip.groups - first) * kGroup,
                        .to = {{y}, {y}}};
    const IntegerTiles<StoredIntegers<kBits>> tiles{{strip.data + IntegerStrip::scales_offset(kBits, first)}};
    PLANISH_KEEP_ROLLED
    for (int vector = 0; vector < kStripVectors; vector += kRowVectors)
      tiles.template run<1, kRowVectors>(p, {p.x, 0, vector}, fetcher);
  }
}

void multiply_integer_block(const Int8Product& p, const IntegerStrip& block) {
  block.with_bits([&](auto bits) { multiply_integers<bits>(p, block.data); });
}

void stream_integer_strip(const Int8Rows& x, const IntegerStrip& strip, float* y) {
  strip.with_bits([&](auto bits) { stream_integers<bits>(x, strip, y); });
}

void multiply_expanded_block(const Int8Product& p, const ExpandedBlock& block) {
  cover<kUnpackedRows>(IntegerTiles<ExpandedSums>{{&block}}, p);
}

template <int kBits, bool kHasTable, int kSteps>
void multiply_general(const Int8Product& p, const GeneralStrip& block, const Spans& spans) {
  using Stored = StoredGeneral<kBits, kHasTable, kSteps>;
  Stored stored{{}, block.words(block.first)};
  for (int byte = 0; kHasTable && byte < kVectorBytes; byte += 16)
    std::memcpy(reinterpret_cast<uint8_t*>(&stored.table) + byte, block.format.table.data(), 16);
  if (p.rows == 1) return cover<1, kRowVectors>(GeneralTiles<Stored>{stored, &spans, kStepsPerGroup / kSteps}, p);
  using Class = UnpackedClass<Stored::Class::kBits, kSteps>;
  UnpackedBlock unpacked;
  unpack_codes<Class>(stored, p.groups(), unpacked);
  cover<kUnpackedRows>(GeneralTiles<Unpacked<Class>>{{&unpacked}, &spans, kStepsPerGroup / kSteps}, p);
}

template <int kSteps, int kBits = 8>
void multiply_general_by_width(const Int8Product& p, const GeneralStrip& block, const Spans& spans) {
  if (kBits == 8 && block.format.codes == Encoding::Codes::iq4)
    return multiply_general<4, true, kSteps>(p, block, spans);
  if (block.format.bits == kBits) return multiply_general<kBits, false, kSteps>(p, block, spans);
  if constexpr (kBits > 1) multiply_general_by_width<kSteps, kBits - 1>(p, block, spans);
}

void multiply_general_block(const Int8Product& p, const GeneralStrip& block, const Spans& spans) {
  if (block.format.spans_per_group == 1) return multiply_general_by_width<kStepsPerGroup>(p, block, spans);
  multiply_general_by_width<kStepsPerGroup / 2>(p, block, spans);
}

/// Two sums of 16 bits, or their total, times `-factor`.
HWY_INLINE int32_t start_from(int32_t first, int32_t second, int32_t factor) {
  if constexpr (!kInPairs) return -factor * (first + second);
  return static_cast<int32_t>((static_cast<uint32_t>(-factor * first) & 0xffffU) |
                              static_cast<uint32_t>(-factor * second) << 16);
}

void sum_block(ActivationBlock& x, int64_t groups, BlockForm form) {
  for (int64_t group = 0; group < groups; ++group) {
    int32_t whole[2] = {};
    PLANISH_UNROLL
    for (int64_t half = 2 * group; half < 2 * group + 2; ++half) {
      // Raised bytes add up side by side in one word, with no carry between its fields.
      constexpr uint64_t kEvenBytes = 0x00ff00ff00ff00ffU;
      uint64_t fields = 0;
      PLANISH_UNROLL
      for (int word = 0; word < 2; ++word) {
        const uint64_t bytes = load<uint64_t>(x.codes.data() + half * 16 + word * 8) ^ 0x8080808080808080U;
        fields += (bytes & kEvenBytes) + (bytes >> 8 & kEvenBytes);
      }
      fields += fields >> 32;
      const int32_t first = static_cast<int32_t>(fields & 0xffffU) - 8 * 128;
      const int32_t second = static_cast<int32_t>(fields >> 16 & 0xffffU) - 8 * 128;
      x.half_starts[half] = start_from(first, second, 32);
      if (form == BlockForm::general) x.half_sums[half] = static_cast<float>(first + second) * x.scales[group];
      whole[0] += first;
      whole[1] += second;
    }
    x.group_starts[group] = start_from(whole[0], whole[1], 16);
  }
}

void sum_blocks(ActivationBlock* x, int64_t rows, int64_t groups, BlockForm form, int zero_point) {
  if (form == BlockForm::bytes) return find_powers(x, rows, groups, zero_point);
  for (int64_t row = 0; row < rows; ++row) sum_block(x[row], groups, form);
}

double spin_integers(int64_t turns) {
  constexpr int kChains = 12;
  Ints sums[kChains];
  Ints bytes = Ints{} + static_cast<int32_t>(turns);
  PLANISH_UNROLL
  for (Ints& sum : sums) sum = pinned(bytes);
  for (int64_t turn = 0; turn < turns; ++turn) {
    PLANISH_UNROLL
    for (Ints& sum : sums) {
      bytes = pinned(bytes);
      sum = add_dots(sum, bytes, bytes);
    }
  }
  PLANISH_UNROLL
  for (const Ints& sum : sums) asm volatile("" : : "r"(sum[0]));
  return 2.0 * kVectorBytes * kChains * static_cast<double>(turns);
}

}  // namespace
}  // namespace planish::cpu
PLANISH_END_TARGET

namespace planish::cpu {
namespace {

IntegerLoops integer_loops() {
  return {.byte_raise = kDots == Dots::signed_quads ? 0 : 128,
          .saturates_pairs = kInPairs,
          .sum_blocks = sum_blocks,
          .multiply_integer_block = multiply_integer_block,
          .stream_integer_strip = stream_integer_strip,
          .multiply_general_block = multiply_general_block,
          .multiply_byte_block = multiply_byte_block,
          .look_up_overlap_strip = look_up_overlap_strip,
          .expand_overlap_block = expand_overlap<>,
          .multiply_expanded_block = multiply_expanded_block,
          .spin = spin_integers};
}

}  // namespace
}  // namespace planish::cpu
