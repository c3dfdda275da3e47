#include "models/quantized/foreign_matrix.h"

#include <cstring>

namespace planish {
namespace {

// Formats that store a matrix by input are read a few rows at a time, which then share cache lines.
constexpr int64_t kRowsPerRead = 16;

void fill_level(const ForeignLevel& level, std::span<const int64_t> rows, const Tensor& part) {
  const size_t size = size_of(part.dtype());
  const int64_t count = part.shape()[1];
  const auto* from = static_cast<const std::byte*>(level.values.data());
  auto* to = static_cast<std::byte*>(part.data());
  for (const int64_t row : rows) {
    const std::byte* first = from + row / level.rows_per_entry * level.row_stride * size;
    for (int64_t entry = 0; entry < count; ++entry, to += size)
      std::memcpy(to, first + entry * level.entry_stride * size, size);
  }
}

void fill_rows(const ForeignMatrix& matrix, std::span<const int64_t> rows, const EncodedTensor& blank) {
  const int64_t stride = matrix.columns + 64;  // the extra keeps rows out of one cache set
  std::vector<uint8_t> codes(std::min(kRowsPerRead, std::ssize(rows)) * stride);
  std::vector<uint8_t> ordered(matrix.input.order.size());
  for (int64_t first = 0; first < std::ssize(rows); first += kRowsPerRead) {
    const int64_t count = std::min(kRowsPerRead, std::ssize(rows) - first);
    matrix.read(rows.subspan(first, count), codes.data(), stride);
    for (int64_t index = 0; index < count; ++index) {
      const uint8_t* row = codes.data() + index * stride;
      std::ranges::transform(matrix.input.order, ordered.begin(), [row](int64_t column) { return row[column]; });
      blank.write_codes(first + index, ordered.empty() ? row : ordered.data());
    }
  }
  fill_level(matrix.scales, rows, blank.scales(0));
  if (matrix.zero_points) fill_level(*matrix.zero_points, rows, blank.scales(1));
}

}  // namespace

Constant constant_of(const ForeignMatrix& matrix) {
  const auto level_of = [&](const ForeignLevel& level) {
    return ScaleLevel{level.values.dtype(), level.group < matrix.columns ? level.group : 0};
  };
  Encoding encoding{matrix.codes, matrix.bits, {level_of(matrix.scales)}};
  if (matrix.zero_points) encoding.zero_points = {level_of(*matrix.zero_points)};
  const auto fill = [matrix](std::span<const int64_t> rows, const EncodedTensor& blank) {
    fill_rows(matrix, rows, blank);
  };
  return EncodedTensor::deferred({matrix.rows, matrix.columns}, encoding, fill, {matrix.source, matrix.scales.values});
}

void unpack_stream(const void* stream, int bits, int64_t count, uint8_t* __restrict fields) {
  const auto* bytes = static_cast<const uint8_t*>(stream);
  int64_t done = 0;
  if (bits == 8)
    for (; done < count; ++done) fields[done] = bytes[done];
  if (bits == 4) {
    for (int64_t pair = 0; pair < count / 2; ++pair) {
      fields[2 * pair] = bytes[pair] & 15;
      fields[2 * pair + 1] = bytes[pair] >> 4;
    }
    done = count / 2 * 2;
  }
  for (uint64_t at = done * bits; done < count; ++done, at += bits) {
    const uint32_t both = bytes[at / 8] | bytes[(at + bits - 1) / 8] << 8;
    fields[done] = both >> at % 8 & ((1U << bits) - 1);
  }
}

void unpack_column_streams(const Tensor& words, int bits, int64_t count, std::span<const int64_t> columns,
                           uint8_t* fields, int64_t stride) {
  const int64_t length = words.shape()[0];
  const int64_t spacing = length + 16;
  std::vector<uint32_t> streams(columns.size() * spacing);
  const uint32_t* from = words.values<uint32_t>().data();
  for (int64_t word = 0; word < length; ++word, from += words.shape()[1])
    for (size_t index = 0; index < columns.size(); ++index) streams[index * spacing + word] = from[columns[index]];
  for (size_t index = 0; index < columns.size(); ++index)
    unpack_stream(&streams[index * spacing], bits, count, fields + index * stride);
}

CodeReader turned_byte_reader(const Tensor& matrix, uint8_t flip) {
  return [matrix, flip](std::span<const int64_t> rows, uint8_t* codes, int64_t stride) {
    const uint8_t* from = matrix.values<uint8_t>().data();
    for (int64_t column = 0; column < matrix.shape()[0]; ++column, from += matrix.shape()[1])
      for (int64_t index = 0; const int64_t row : rows) codes[index++ * stride + column] = from[row] ^ flip;
  };
}

CodeReader byte_reader(const Tensor& matrix, uint8_t flip) {
  return [matrix, flip](std::span<const int64_t> rows, uint8_t* codes, int64_t stride) {
    const int64_t columns = matrix.shape()[1];
    for (int64_t index = 0; const int64_t row : rows)
      std::ranges::transform(matrix.values<uint8_t>().subspan(row * columns, columns), codes + index++ * stride,
                             [flip](uint8_t byte) { return byte ^ flip; });
  };
}

}  // namespace planish
