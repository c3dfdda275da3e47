#pragma once

#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "ir/code_packing.h"
#include "ir/encoding.h"

// How operands lie in memory for the CPU's matrix products.

namespace planish::cpu {

/// A panel is this many outputs side by side. A vector lane is an output, so no sum runs across lanes.
inline constexpr int64_t kPanelWidth = 16;
/// Weights are packed two panels wide, so that each activation that is loaded serves two vectors or more.
inline constexpr int64_t kStripWidth = 2 * kPanelWidth;
inline constexpr int64_t kGroup = Encoding::kWeightGroup;
inline constexpr int kStepsPerGroup = kGroup / 4;
inline constexpr int64_t kBlock = Encoding::kActivationGroup;
inline constexpr int64_t kGroupsPerBlock = kBlock / kGroup;
inline constexpr int64_t kLineBytes = 64;
static_assert(kGroup == kCodesPerPack);

/// If no codes 2i and 2i + 1 of byte weights sum to more than this in magnitude, x86's 16-bit sums cannot saturate.
inline constexpr int kLargestBytePair = 128;

/// A strip in Encoding::integer_weights(). Groups come in pairs, so that codes stay aligned to cache lines: first the
/// scales of each, then each one's stored words, word by word with the outputs side by side.
struct IntegerStrip {
  const uint8_t* data;
  int bits;
  int64_t groups;

  static constexpr int64_t group_bytes(int bits) { return bits * kStripWidth * 4; }
  static constexpr int64_t pair_bytes(int bits) { return 2 * (kStripWidth + group_bytes(bits)); }
  static constexpr int64_t scales_offset(int bits, uint64_t group) {
    return group / 2 * pair_bytes(bits) + group % 2 * kStripWidth;
  }
  static constexpr int64_t words_offset(int bits, uint64_t group) {
    return group / 2 * pair_bytes(bits) + 2 * kStripWidth + group % 2 * group_bytes(bits);
  }

  const int8_t* scales(int64_t group) const {
    return reinterpret_cast<const int8_t*>(data + scales_offset(bits, group));
  }
  const uint32_t* words(int64_t group) const {
    return reinterpret_cast<const uint32_t*>(data + words_offset(bits, group));
  }

  /// Calls `body` with the width as a constant.
  template <int kBits = 8, class Body>
  void with_bits(const Body& body) const {
    if (bits == kBits) return body(std::integral_constant<int, kBits>{});
    if constexpr (kBits > Encoding::kNarrowestWeights) with_bits<kBits - 1>(body);
  }
};

/// Where the strips of a weight in any other packed encoding keep what. Each level comes first, entry by entry with
/// the outputs side by side in its own type; then the stored words of each group, likewise.
struct StripFormat {
  /// Levels may change no more often than this.
  static constexpr int64_t kHalfGroup = kGroup / 2;
  /// Integer codes of 8 bits lie in a strip as signed bytes. This turns them back.
  static constexpr uint32_t kSignBits = 0x80808080U;

  struct Level {
    DType dtype;
    uint32_t spans_per_entry;
    int64_t offset;
  };

  Encoding::Codes codes;
  int bits;
  /// A span is a group, or half of one if some level needs that.
  int spans_per_group;
  std::vector<Level> scales;
  std::vector<Level> zero_points;
  std::vector<Level> offsets;
  /// Integers and the bytes of `table` are stored this much too high.
  float raise;
  std::array<uint8_t, 16> table;
  int64_t words_offset;
  int64_t bytes;
  int64_t mean_group_bytes;

  bool has_signed_bytes() const { return bits == 8 && codes != Encoding::Codes::fp8; }
  /// The integer loops multiply stored codes less this.
  int centre() const { return codes == Encoding::Codes::iq4 ? 128 : 1 << (bits - 1); }
  bool is_symmetric() const { return codes != Encoding::Codes::natural && zero_points.empty() && offsets.empty(); }
};

/// The groups from `first` to before `end` of one such strip.
struct GeneralStrip {
  const StripFormat& format;
  const uint8_t* data;
  int64_t first;
  int64_t end;

  const uint32_t* words(int64_t group) const {
    return reinterpret_cast<const uint32_t*>(data + format.words_offset) + group * format.bits * kStripWidth;
  }
};

/// A block of a GeneralStrip's levels, multiplied out: a weight is its code times a slope plus an intercept.
struct alignas(kLineBytes) Spans {
  float slopes[2 * kGroupsPerBlock][kStripWidth];      ///< by span
  float intercepts[2 * kGroupsPerBlock][kStripWidth];  ///< by half group
};

/// Where sums have 16 bits, one gathers elements 0 and 1 of every four, and another 2 and 3. These bound the squared
/// length of what any such sum gathers from a block. No dot product exceeds the product of its sides' lengths.
struct RunPowers {
  float half_group;
  float group;
};

/// A block of signed bytes under one scale for each output.
struct ByteBlock {
  const uint32_t* words;
  const float* scales;
  /// -128 times each output's sum of codes, which undoes the raising of activations.
  const int32_t* starts;
  RunPowers powers;
  /// Whether two neighbours of the weight, in any block, sum to more than kLargestBytePair.
  bool has_large_pair;
};

/// What an ActivationBlock holds beside its codes and scales. The weights that it will meet decide.
enum class BlockForm : uint8_t {
  bytes,    ///< the powers, and its codes are raised by Isa::byte_raise
  starts,   ///< for IntegerStrips, and symmetric GeneralStrips
  general,  ///< the sums too
};

/// Up to 256 activations of a row, as int8, which only bytes may take down to -128. Weight codes are stored raised, and
/// the loops start from what undoes that. Where sums have 16 bits, a start is a pair: for elements 0 and 1 of every
/// four, and for 2 and 3.
struct alignas(kLineBytes) ActivationBlock {
  std::array<int8_t, kBlock> codes;
  std::array<float, kGroupsPerBlock> scales;
  union {
    std::array<int32_t, kGroupsPerBlock> group_starts;  ///< -16 times the sum of the codes
    RunPowers powers;                                   ///< of the codes less their zero point
  };
  std::array<int32_t, 2 * kGroupsPerBlock> half_starts;  ///< -32 times that of each half group
  std::array<float, 2 * kGroupsPerBlock> half_sums;      ///< of the numbers that the codes stand for
};

/// Rows of int8 activations: the first block of every row, then the second, and so on.
struct Int8Rows {
  ActivationBlock* data;
  int64_t capacity;
  BlockForm form;
  /// The code that the others gather around. Products do not subtract it.
  int zero_point = 0;

  ActivationBlock& at(int64_t row, int64_t block) const { return data[block * capacity + row]; }
};

/// Rows that are `stride` elements apart.
template <class Element>
struct StridedRows {
  Element* data = nullptr;
  int64_t stride = 0;

  Element* row(int64_t index) const { return data + index * stride; }
  /// Absent rows stay so.
  StridedRows from(int64_t first_row, int64_t first_column = 0) const {
    return {data ? row(first_row) + first_column : nullptr, stride};
  }
  operator StridedRows<const Element>() const { return {data, stride}; }  // NOLINT(google-explicit-constructor)
};
using FloatRows = StridedRows<float>;
using ConstRows = StridedRows<const float>;

/// Memory that will be needed next. A loop fetches it bit by bit as it computes.
struct Lookahead {
  const uint8_t* data = nullptr;
  int64_t bytes = 0;
};

/// A NaN passes through them.
struct Bounds {
  float lowest = -INFINITY;
  float highest = INFINITY;

  bool operator==(const Bounds&) const = default;
};

/// Where a strip's sums go: c[r][0..32) = bounds(start[r] + sums[r] + residual[r]). The two addends are optional, and a
/// start whose stride is 0 is a bias.
struct StripResult {
  FloatRows c;
  ConstRows start{};
  ConstRows residual{};
  Bounds bounds{};
  /// Further columns need not be computed.
  int64_t width = kStripWidth;
  /// A strip's worth of these rows will be needed soon. Either may be absent.
  std::array<ConstRows, 2> soon{};
};

/// A block of each row of x times a block of a strip. Only ByteBlocks take a residual or bounds.
struct Int8Product {
  const ActivationBlock* x;
  int zero_point;
  int64_t rows;
  int64_t depth;
  StripResult to;
  Lookahead ahead;

  int64_t groups() const { return (depth + kGroup - 1) / kGroup; }
};

/// Each row of a times the strip b [depth][32].
struct StripProduct {
  ConstRows a;
  const float* b;
  int64_t rows;
  int64_t depth;
  StripResult to;
  Lookahead ahead{};
};

/// c[r][16 p + j] = (or +=) the sum over k < depth of a[r * a_row + k * a_step] * b[p * b_panel + k * b_step + j].
struct PanelProduct {
  const float* a;
  int64_t a_row;
  const void* b;
  int64_t rows;
  int64_t depth;
  FloatRows c;
  bool accumulate = false;
  int64_t a_step = 1;
  int64_t b_step = kPanelWidth;
  DType b_type = DType::f32;  ///< or f16, bf16 or i8
  int64_t panels = 1;
  int64_t b_panel = kPanelWidth;
  Lookahead ahead{};
};

/// Up to 16 rows of a matrix in f32, f16, bf16 or i8, as they lie in a file.
struct FloatWeightRows {
  const std::byte* data;
  DType dtype;
  int64_t count;
  int64_t stride;  ///< in elements
  int64_t depth;
};

/// Part of a ByteProduct. The rows of x are filled up with zeros to whole steps of a SparseRow.
struct ByteRows {
  StridedRows<const int8_t> x;
  int64_t rows;
  StridedRows<const int8_t> weights;  ///< with nothing between the rows
  StridedRows<const uint8_t> places;  ///< optional
  int64_t outputs;
  StridedRows<int32_t> sums;
};

}  // namespace planish::cpu
