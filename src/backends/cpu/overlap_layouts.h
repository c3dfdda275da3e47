#pragma once

#include "backends/cpu/layouts.h"
#include "ir/overlap_code.h"

// How the operands of products with Encoding::codebook_weights() lie in memory.

namespace planish::cpu {

/// A line for each byte of the rows, with the 32 outputs side by side.
struct OverlapStrip {
  const OverlapCode& code;
  const uint8_t* data;

  static constexpr int64_t lines_in(int density, int64_t groups) {
    return OverlapCode::bytes_in_row(density, groups * kGroup);
  }
  const uint8_t* line_of_group(int64_t group) const { return data + lines_in(code.density, group) * kStripWidth; }
};

/// An OverlapCode's books with their entries side by side, for each nibble of a period.
struct alignas(kLineBytes) OverlapTaps {
  template <class Number>
  using Table = Number[OverlapCode::kDensest][OverlapCode::kTaps][OverlapCode::kEntries];

  Table<float> floats;
  Table<int8_t> bytes;

  static const OverlapTaps& of(int density);
};

/// For each nibble that starts in a block, what its 16 choices add to the product with one row of activations. An entry
/// is a number of `unit`s, raised by kRaise. It lies in two halves, so that four of either can be summed in a byte.
struct alignas(kLineBytes) OverlapTables {
  static constexpr int kHalfBits = 6;
  static constexpr int kRaise = 1 << (2 * kHalfBits - 1);

  struct Table {
    std::array<uint8_t, OverlapCode::kEntries> low;
    std::array<uint8_t, OverlapCode::kEntries> high;
  };

  float unit;
  alignas(kLineBytes) std::array<Table, kBlock> tables;
};

/// A block of a strip's weights, raised by kRaise: for each four columns, the four bytes of each output.
struct alignas(kLineBytes) ExpandedBlock {
  static constexpr int kRaise = 1 << (OverlapCode::kBits - 1);

  uint8_t quads[kBlock / 4][kStripWidth][4];
};

}  // namespace planish::cpu
