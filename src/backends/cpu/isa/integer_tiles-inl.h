#pragma once

// Tiles of int8 rows times vectors of integer weights, over one block. An instruction set's dots come first.
//
// Sums in 16 bits are kept for as long as their true value is sure to fit: wrapping on the way cancels. With
// activations in [-127, 127] that is 16 products of 5-bit codes (16 * 16 * 127 = 32512), and 8 of 6-bit codes.

#include "backends/cpu/isa/integer_vectors-inl.h"

PLANISH_BEGIN_TARGET
namespace planish::cpu {
namespace {

constexpr bool kInPairs = kDots == Dots::pairs;
constexpr int32_t kPairOfOnes = 0x10001;

/// How weights reach the dots: as integers of `kBits` bits that are raised by `kRaise`, or are signed if that is 0.
/// Their scale changes every `kSteps` steps.
template <int kWidth, int kRaisedBy, int kStepsPerScale>
struct CodeClass {
  static constexpr int kBits = kWidth;
  static constexpr int kRaise = kRaisedBy;
  static constexpr int kRun = kInPairs && kBits == 6 ? kStepsPerGroup / 2 : kStepsPerScale;
  static constexpr bool kWidensAtOnce = kInPairs && kRaise == 0;
};

/// Whether codes of that width are multiplied as signed bytes.
constexpr bool go_signed(int bits) { return kInPairs ? bits > 6 : kDots == Dots::signed_quads && bits == 8; }

template <int kBits, int kSteps>
using StoredClass = CodeClass<kBits, go_signed(kBits) ? 0 : 1 << (kBits - 1), kSteps>;

/// Unpacking raises narrow codes further, so that few loops serve all widths, and starts need no shift.
template <int kBits, int kSteps>
using UnpackedClass = StoredClass<(kBits > 6                               ? 8
                                   : kBits == 6 || kSteps < kStepsPerGroup ? 6
                                                                           : 5),
                                  kSteps>;

/// code_quad() for a vector of outputs.
template <int kBits>
HWY_INLINE Ints stored_quads(const uint32_t* words, int step) {
  Quads quads{};
  int low_bit = 0;
  PLANISH_UNROLL
  for (int width = 8; width > 0; width /= 2) {
    if (!(kBits & width)) continue;
    const auto word = load<Quads>(words + (low_bit + step * width / 8) * kStripWidth);
    const int shift = low_bit - step * width % 8;
    quads |= (shift < 0 ? word >> -shift : word << shift) & (((1U << width) - 1) * 0x01010101U << low_bit);
    low_bit += width;
  }
  return as<Ints>(quads);
}

template <int kFrom, int kTo>
HWY_INLINE Ints raised_otherwise(Ints codes) {
  return kFrom == kTo ? codes : plus_to_bytes(codes, static_cast<uint8_t>(kTo - kFrom));
}

/// A group's scales as add_scaled() takes them.
template <class Class>
HWY_INLINE Ints spread_scales(const int8_t* scales) {
  const auto wide = as<Quads>(widened(scales));
  if constexpr (kInPairs) return as<Ints>((wide & 0xffffU) | wide << 16);
  return as<Ints>(kDots == Dots::mixed_quads && Class::kBits <= 4 ? wide & 0xffffU : wide);
}

template <class Class>
HWY_INLINE Ints add_scaled(Ints totals, Ints sums, Ints scales) {
  // A group of 4-bit codes sums to at most 32 * 8 * 127, which fits the low half of its lane.
#ifdef PLANISH_MM
  if constexpr (kInPairs || Class::kBits <= 4) return add_short_products(totals, sums, scales);
#endif
  return totals + sums * scales;
}

// The sources of a block's weights. Each gives codes() of its Class.

template <int kBits>
struct StoredIntegers {
  using Class = StoredClass<kBits, kStepsPerGroup>;
  const uint8_t* data;

  HWY_INLINE Ints codes(int64_t group, int step, int vector) const {
    const auto* words = reinterpret_cast<const uint32_t*>(data + IntegerStrip::words_offset(kBits, group));
    return raised_otherwise<1 << (kBits - 1), Class::kRaise>(stored_quads<kBits>(words + vector * kIntLanes, step));
  }
  template <class As = Class>
  HWY_INLINE Ints scales(int64_t group, int vector) const {
    const auto* bytes = reinterpret_cast<const int8_t*>(data + IntegerStrip::scales_offset(kBits, group));
    return spread_scales<As>(bytes + vector * kIntLanes);
  }
};

template <int kBits, bool kHasTable, int kSteps>
struct StoredGeneral {
  using Class = StoredClass<kHasTable ? 8 : kBits, kSteps>;
  Ints table;
  const uint32_t* words;

  HWY_INLINE Ints codes(int64_t group, int step, int vector) const {
    const Ints quads = stored_quads<kBits>(words + group * kBits * kStripWidth + vector * kIntLanes, step);
    if constexpr (kHasTable) return table_bytes(raised_otherwise<128, Class::kRaise>(table), quads);
    return raised_otherwise<(kBits == 8 ? 0 : 1 << (kBits - 1)), Class::kRaise>(quads);
  }
};

/// A byte for each code. For many rows, a block is unpacked once and stays in the first-level cache.
struct UnpackedBlock {
  Ints codes[kGroupsPerBlock][kStepsPerGroup][kStripVectors];
  Ints scales[kGroupsPerBlock][kStripVectors];
};

template <class UnpackedAs>
struct Unpacked {
  using Class = UnpackedAs;
  const UnpackedBlock* block;

  HWY_INLINE Ints codes(int64_t group, int step, int vector) const { return block->codes[group][step][vector]; }
  HWY_INLINE Ints scales(int64_t group, int vector) const { return block->scales[group][vector]; }
};

template <class Class>
HWY_INLINE Ints start_of(const ActivationBlock& x, int64_t group, int first_step) {
  if constexpr (Class::kRaise == 0) {
    return Ints{};
  } else {
    constexpr bool kIsWhole = Class::kRun == kStepsPerGroup;
    constexpr int kShift = std::countr_zero(static_cast<unsigned>(Class::kRaise)) - (kIsWhole ? 4 : 5);
    const Ints start = splat_word(kIsWhole ? &x.group_starts[group] : &x.half_starts[2 * group + first_step / 4]);
    if constexpr (kShift >= 0)
      return as<Ints>(as<Quads>(start) << kShift);
    else
      return kInPairs ? as<Ints>(as<Shorts>(start) >> -kShift) : start >> -kShift;
  }
}

/// Where a tile lies in its product.
struct Corner {
  const ActivationBlock* x;
  int64_t row;
  int vector;
};

/// Adds the products of a run of steps to `sums`. Where sums are pairs, signed weights widen theirs at once, times
/// `factors`. `kRaisedX` says that the activations are the unsigned side.
template <bool kRaisedX = false, class Source, int kRows, int kVectors>
HWY_INLINE void add_run(const Source& weights, const Corner& at, int64_t group, int64_t first_step,
                        [[maybe_unused]] const Ints (&factors)[kVectors], Ints (&sums)[kRows][kVectors]) {
#ifdef PLANISH_MATRIX_DOTS
  if constexpr (kRows % 2 == 0) return add_matrix_run(weights, at, group, first_step, sums);
#endif
  PLANISH_UNROLL
  for (int done = 0; done < Source::Class::kRun; ++done) {
    const int64_t step = first_step + done;
    Ints codes[kVectors];
    PLANISH_UNROLL
    for (int v = 0; v < kVectors; ++v) codes[v] = weights.codes(group, step, at.vector + v);
    PLANISH_UNROLL
    for (int r = 0; r < kRows; ++r) {
      const Ints quad = splat_word(at.x[r].codes.data() + group * kGroup + 4 * step);
      PLANISH_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        Ints& sum = sums[r][v];
#ifdef PLANISH_SUMS_IN_PAIRS
        if constexpr (Source::Class::kWidensAtOnce) {
          sum = add_short_products(sum, kRaisedX ? pair_dots(quad, codes[v]) : signed_pair_dots(codes[v], quad),
                                   factors[v]);
          continue;
        }
#endif
        sum = kRaisedX ? add_dots(sum, quad, codes[v]) : add_dots(sum, codes[v], quad);
      }
    }
  }
}

template <class Class, int kRows, int kVectors>
HWY_INLINE void start_run(const Corner& at, int64_t group, int first_step, Ints (&sums)[kRows][kVectors]) {
  PLANISH_UNROLL
  for (int r = 0; r < kRows; ++r) {
    PLANISH_UNROLL
    for (int v = 0; v < kVectors; ++v) sums[r][v] = start_of<Class>(at.x[r], group, first_step);
  }
}

HWY_INLINE Reals to_reals(Ints integers) { return __builtin_convertvector(integers, Reals); }
/// Left alone, GCC fuses this with the sum that follows in some rows of a tile, and a row's bits depend on its batch.
HWY_INLINE Reals rounded(Reals product) { return as<Reals>(pinned(as<Ints>(product))); }
template <class Float>
HWY_INLINE Float* place_in(StridedRows<Float> rows, const Corner& at, int r, int v) {
  return rows.row(at.row + r) + (at.vector + v) * kIntLanes;
}
/// Zeros if there are no such rows.
HWY_INLINE Reals addend(ConstRows rows, const Corner& at, int r, int v) {
  return rows.data ? load<Reals>(place_in(rows, at, r, v)) : Reals{};
}

/// Each group has an integer scale, so floats are touched once a block.
template <class Source>
struct IntegerTiles {
  using Class = typename Source::Class;
  Source weights;

  template <int kRows, int kVectors>
  HWY_INLINE void run(const Int8Product& p, const Corner& at, auto& fetcher) const {
    Ints totals[kRows][kVectors] = {};
    PLANISH_KEEP_ROLLED
    for (int64_t group = 0, groups = p.groups(); group < groups; ++group) {
      fetcher.turn();
      Ints scales[kVectors];
      PLANISH_UNROLL
      for (int v = 0; v < kVectors; ++v) scales[v] = weights.scales(group, at.vector + v);
      if constexpr (Class::kWidensAtOnce) {
        add_run(weights, at, group, 0, scales, totals);
        continue;
      }
      PLANISH_UNROLL
      for (int first = 0; first < kStepsPerGroup; first += Class::kRun) {
        Ints sums[kRows][kVectors];
        start_run<Class>(at, group, first, sums);
        add_run(weights, at, group, first, scales, sums);
        PLANISH_UNROLL
        for (int i = 0; i < kRows * kVectors; ++i) {
          Ints& total = totals[i / kVectors][i % kVectors];
          total = add_scaled<Class>(total, sums[i / kVectors][i % kVectors], scales[i % kVectors]);
        }
      }
    }
    PLANISH_UNROLL
    for (int i = 0; i < kRows * kVectors; ++i) {
      const int r = i / kVectors;
      const int v = i % kVectors;
      store(rounded(to_reals(totals[r][v]) * at.x[r].scales[0]) + addend(p.to.start, at, r, v),
            place_in(p.to.c, at, r, v));
    }
  }
};

/// Each span has a slope, and each group of activations a scale.
template <class Source>
struct GeneralTiles {
  using Class = typename Source::Class;
  Source weights;
  const Spans* spans;
  int64_t spans_per_group;

  template <int kRows, int kVectors>
  HWY_INLINE void run(const Int8Product& p, const Corner& at, Fetcher& fetcher) const {
    constexpr int kRuns = kStepsPerGroup / Class::kRun;
    Ints ones[kVectors];
    Reals results[kRows][kVectors];
    PLANISH_UNROLL
    for (int i = 0; i < kRows * kVectors; ++i) {
      ones[i % kVectors] = Ints{} + kPairOfOnes;
      results[i / kVectors][i % kVectors] = addend(p.to.start, at, i / kVectors, i % kVectors);
    }
    PLANISH_KEEP_ROLLED
    for (int64_t group = 0, groups = p.groups(); group < groups; ++group) {
      fetcher.turn();
      PLANISH_UNROLL
      for (int part = 0; part < kRuns; ++part) {
        Ints sums[kRows][kVectors];
        start_run<Class>(at, group, part * Class::kRun, sums);
        add_run(weights, at, group, part * Class::kRun, ones, sums);
        const float* slopes = spans->slopes[group * spans_per_group + part * (spans_per_group - 1)];
        PLANISH_UNROLL
        for (int i = 0; i < kRows * kVectors; ++i) {
          const int r = i / kVectors;
          const int v = i % kVectors;
          const Ints sum = kInPairs && Class::kRaise != 0 ? add_scaled<Class>(Ints{}, sums[r][v], ones[v]) : sums[r][v];
          results[r][v] += to_reals(sum) * at.x[r].scales[group] * load<Reals>(slopes + (at.vector + v) * kIntLanes);
        }
      }
    }
    PLANISH_UNROLL
    for (int i = 0; i < kRows * kVectors; ++i)
      store(results[i / kVectors][i % kVectors], place_in(p.to.c, at, i / kVectors, i % kVectors));
  }
};

}  // namespace
}  // namespace planish::cpu
PLANISH_END_TARGET
