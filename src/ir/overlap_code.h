#pragma once

#include <array>
#include <cstdint>
#include <span>

namespace planish {

/// Overlapping codebooks. A row is a string of nibbles, `density` of them for each 8 weights. Nibble t picks one of 16
/// vectors of 8 integers, and adds it to the row from start(t) on. So each weight depends on several nibbles, as in a
/// trellis, and yet a dot product with the row is one table entry for each nibble.
struct OverlapCode {
  static constexpr int kPeriod = 8;
  static constexpr int kTaps = 8;
  static constexpr int kEntries = 16;
  /// Whatever the nibbles, each weight is a signed integer of so many bits.
  static constexpr int kBits = 6;
  static constexpr int kSparsest = 3;
  static constexpr int kDensest = 8;
  using Book = std::array<std::array<int8_t, kTaps>, kEntries>;

  int density;
  /// Of the Gaussian that the books were trained on.
  float deviation;
  /// The nibbles take them in turn.
  std::span<const Book> books;

  /// The ones that files hold. They never change.
  static const OverlapCode& of(int density);

  static constexpr int start(int density, int nibble) { return nibble * kPeriod / density; }
  /// Rows are padded to 32 weights.
  static constexpr int64_t bytes_in_row(int density, int64_t columns) { return (columns + 31) / 32 * 2 * density; }
  /// The first of a byte's two is the lower.
  static constexpr int nibble(const uint8_t* row, int64_t index, int64_t stride = 1) {
    return row[index / 2 * stride] >> index % 2 * 4 & 15;
  }

  int start(int nibble) const { return start(density, nibble); }
  const Book& book(int nibble) const { return books[nibble % books.size()]; }
  /// The bytes of `row` lie `stride` apart.
  void decode(const uint8_t* row, int64_t stride, std::span<float> weights) const;
};

}  // namespace planish
