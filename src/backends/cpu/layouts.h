#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "ir/code_packing.h"
#include "ir/encoding.h"

// How operands lie in memory for the CPU's matrix products.

namespace planish::cpu {

/// A panel is this many outputs side by side. A vector lane is an output, so no sum runs across lanes.
inline constexpr int64_t kPanelWidth = 16;
inline constexpr int64_t kGroup = Encoding::kWeightGroup;
inline constexpr int kStepsPerGroup = kGroup / 4;
inline constexpr int64_t kGroupsPerBlock = Encoding::kActivationGroup / kGroup;
static_assert(kGroup == kCodesPerPack);

/// A panel in Encoding::integer_weights(). Groups come in pairs, so that codes stay aligned to 32 bytes: first the 16
/// scales of each, then each one's stored words, word by word with the 16 outputs side by side.
struct IntegerPanel {
  const uint8_t* data;
  int bits;
  int64_t groups;

  static constexpr int64_t group_bytes(int bits) { return bits * kPanelWidth * 4; }
  static constexpr int64_t pair_bytes(int bits) { return 2 * (kPanelWidth + group_bytes(bits)); }
  static constexpr int64_t scales_offset(int bits, uint64_t group) {
    return group / 2 * pair_bytes(bits) + group % 2 * kPanelWidth;
  }
  static constexpr int64_t words_offset(int bits, uint64_t group) {
    return group / 2 * pair_bytes(bits) + 2 * kPanelWidth + group % 2 * group_bytes(bits);
  }

  const int8_t* scales(int64_t group) const {
    return reinterpret_cast<const int8_t*>(data + scales_offset(bits, group));
  }
  const uint32_t* words(int64_t group) const {
    return reinterpret_cast<const uint32_t*>(data + words_offset(bits, group));
  }
};

/// Where the panels of a weight in any other packed encoding keep what. Each level comes first, entry by entry with
/// the 16 outputs side by side in its own type; then the stored words of each group, likewise.
struct PanelFormat {
  /// Levels may change no more often than this.
  static constexpr int64_t kHalfGroup = kGroup / 2;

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
};

/// The groups from `first` to before `end` of one such panel.
struct GeneralPanel {
  const PanelFormat& format;
  const uint8_t* data;
  int64_t first;
  int64_t end;

  const uint32_t* words(int64_t group) const {
    return reinterpret_cast<const uint32_t*>(data + format.words_offset) + group * format.bits * kPanelWidth;
  }
};

/// 32 activations as int8. Weight codes are stored raised, and the kernels start from what undoes that. For sums in
/// 16 bits a correction is a pair: for elements 0 and 1 of every four, and for elements 2 and 3.
struct ActivationGroup {
  std::array<int8_t, kGroup> codes;
  std::array<int16_t, 2> minus_16_sums;                      ///< of the whole group
  std::array<std::array<int16_t, 2>, 2> minus_32_half_sums;  ///< of its first and its second 16
  int32_t minus_sum;
};

/// Rows of int8 activations, each with `groups` groups and a scale for every kGroupsPerBlock of them.
struct Int8Rows {
  ActivationGroup* codes;
  float* scales;
  int64_t groups;

  int64_t blocks() const { return (groups + kGroupsPerBlock - 1) / kGroupsPerBlock; }
  Int8Rows from(int64_t row) const { return {codes + row * groups, scales + row * blocks(), groups}; }
};

/// Rows of results, `stride` floats apart.
struct FloatRows {
  float* data;
  int64_t stride;

  float* row(int64_t index) const { return data + index * stride; }
  FloatRows from(int64_t first_row, int64_t first_column = 0) const { return {row(first_row) + first_column, stride}; }
};

/// c[r][0..16) = (or +=) the sum over k < depth of a[r * a_row + k * a_step] * b[k * b_step + 0..16).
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
  DType b_type = DType::f32;  ///< or f16
};

/// Up to 16 rows of a matrix in f32, f16 or bf16, as they lie in a file.
struct FloatWeightRows {
  const std::byte* data;
  DType dtype;
  int64_t count;
  int64_t stride;  ///< in elements
  int64_t depth;
};

}  // namespace planish::cpu
