#pragma once

#include "models/checkpoint.h"

namespace planish {

/// A level of an encoding as another format stores it: row r has its entry e at
/// `r / rows_per_entry * row_stride + e * entry_stride` of `values`.
struct ForeignLevel {
  Tensor values;
  int64_t group;
  int64_t row_stride;
  int64_t entry_stride;
  int64_t rows_per_entry = 1;
};

/// Writes the codes of the listed rows as an Encoding stores them, a byte each, with the rows `stride` bytes apart.
using CodeReader = std::function<void(std::span<const int64_t> rows, uint8_t* codes, int64_t stride)>;

struct ForeignMatrix {
  int64_t rows;
  int64_t columns;
  Encoding::Codes codes;
  int bits;
  Tensor source;  ///< what `read` reads
  CodeReader read;
  ForeignLevel scales;
  std::optional<ForeignLevel> zero_points;
  LinearInput input;
};

/// Its columns are in `input.order`.
Constant constant_of(const ForeignMatrix& matrix);

/// The words that `count` fields take in a stream, where they follow each other from the lowest bit on.
inline int64_t stream_words(int64_t count, int bits) { return ceil_div(count * bits, 32); }
void unpack_stream(const void* stream, int bits, int64_t count, uint8_t* fields);
/// Reads the streams that run down the listed columns of `words`.
void unpack_column_streams(const Tensor& words, int bits, int64_t count, std::span<const int64_t> columns,
                           uint8_t* fields, int64_t stride);
/// For a matrix with a code in each byte, which is stored with the bits of `flip` inverted.
CodeReader byte_reader(const Tensor& matrix, uint8_t flip);
/// The same for one that is stored as [columns, rows].
CodeReader turned_byte_reader(const Tensor& matrix, uint8_t flip);

}  // namespace planish
