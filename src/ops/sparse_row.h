#pragma once

#include <cstdint>
#include <span>

// Kernels for any device include this.

namespace planish {

/// A row of i8 weights with at most two non-zeros in each four columns. Its *values* are those two of each four, for
/// whole steps of 32 columns. Its *places* say where among the four each lies. They have 16 words of 16 bits for each
/// 8 steps, and value l of step s owns bits 2s and 2s + 1 of word l. Stored weights depend on this layout.
struct SparseRow {
  static constexpr int64_t kStepColumns = 32;
  static constexpr int64_t kStepValues = 16;
  static constexpr int64_t kStepsInWord = 8;

  static constexpr int64_t values_in(int64_t columns) {
    return (columns + kStepColumns - 1) / kStepColumns * kStepValues;
  }
  static constexpr int64_t place_bytes(int64_t columns) {
    return (values_in(columns) / kStepValues + kStepsInWord - 1) / kStepsInWord * kStepValues * 2;
  }
  /// Where a value's two bits start among the places.
  static constexpr int64_t bit_of(int64_t value) {
    const int64_t step = value / kStepValues;
    return (step / kStepsInWord * kStepValues + value % kStepValues) * 16 + step % kStepsInWord * 2;
  }
  /// It may lie past the last column, in the last step.
  static constexpr int64_t column_of(int64_t value, const uint8_t* places) {
    return value / 2 * 4 + (places[bit_of(value) / 8] >> bit_of(value) % 8 & 3);
  }
  /// Into memory that starts as zeros. Gives the first of four columns that hold too many, or -1.
  static int64_t pack(std::span<const int8_t> row, int8_t* values, uint8_t* places);
};

}  // namespace planish
