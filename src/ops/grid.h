#pragma once

#include "ops/builder.h"
#include "ops/decode.h"

namespace planish {

/// Integers of 2 to 16 bits, or a float type.
struct NumberType {
  static constexpr int kMostBits = 16;
  int bits = 8;
  std::optional<DType> floats;

  /// Reads what text() writes, and planish's short names for floats. Throws UsageError.
  static NumberType parse(std::string_view text);
  /// "int4", "float16", "float8e4m3fn"
  std::string text() const;
  bool has_scale() const { return !floats || bits < kMostBits; }
  bool operator==(const NumberType&) const = default;
};

/// A constant that lies on a Grid: one in an encoding of its own, or the operands of a Decode.
struct GridConstant {
  Constant whole;
  Decode decode;
  Tensor codes, scales, zero_points;

  Value* add_to(Graph& graph, const std::string& name) const;
};

/// The levels of an Encoding with their numbers, as integer hardware fixes them before a model runs. Integer codes
/// count from 0, and stand for (code - zero point) * scale. A scale with its zero point is an *entry*.
struct Grid {
  static constexpr int64_t kWholeTensor = -1;

  NumberType type;
  bool is_symmetric = false;
  /// A symmetric grid leaves out its lowest code, which has no negative.
  bool is_strict = false;
  /// A symmetric grid starts at 0 if no range reaches below that.
  bool may_be_unsigned = false;
  /// Each index along it has entries of its own.
  int64_t axis = kWholeTensor;
  /// In a matrix, so many neighbouring columns share an entry; 0 for the whole row.
  int64_t block = 0;
  /// The columns of a filter's matrix come back to the same blocks after so many; 0 if they do not.
  int64_t period = 0;
  /// For LPBQ: a block's scale is that of its row times an integer up to 2 to this power.
  int scale_bits = 0;

  /// By channel and then by block. Empty until the grid is fitted.
  std::vector<float> scales;
  std::vector<float> zero_points;
  /// For LPBQ.
  std::vector<float> row_scales;

  /// That of a packed matrix. Nothing if its encoding is no such grid.
  static std::optional<Grid> of(const EncodedTensor& matrix, int64_t period = 0);

  bool is_fitted() const { return !scales.empty() || !type.has_scale(); }
  float lowest_code() const { return is_symmetric && is_strict ? 1 : 0; }
  float top_code() const { return static_cast<float>((1 << type.bits) - 1); }
  float middle_code() const { return static_cast<float>(1 << (type.bits - 1)); }
  /// Whether its codes are best stored with a sign, and no zero point.
  bool is_signed() const;
  /// The least and the greatest number of an entry.
  std::pair<float, float> range(size_t entry) const;

  /// Throws unless a tensor of that shape can lie on it.
  int64_t entries(const Index& shape) const;
  int64_t blocks_in_row(const Index& shape) const { return block ? (period ? period : shape.back()) / block : 1; }
  /// Calls `body(first element, count, entry)` for runs that cover the tensor, in order.
  template <class Body>
  void for_each_run(const Index& shape, const Body& body) const {
    const int64_t size = element_count(shape);
    const int64_t channels = axis == kWholeTensor ? 1 : shape[axis];
    const int64_t in_channel = axis == kWholeTensor ? size : AxisSplit(shape, axis).inner;
    const int64_t blocks = blocks_in_row(shape);
    const int64_t count = block ? block : in_channel;
    for (int64_t first = 0; first < size; first += count)
      body(first, count, first / in_channel % channels * blocks + first / count % blocks);
  }

  /// Spreads each entry over its range, widened to hold 0. LPBQ takes `blocks` entries at a time for a row.
  void fit(std::span<const float> lows, std::span<const float> highs, int64_t blocks = 1);
  /// Ties round to even. The codes of a float type are its numbers.
  void find_codes(const float* x, int64_t count, size_t entry, float* codes) const;
  void round(const float* x, int64_t count, size_t entry, float* y) const;
  Tensor rounded(const Tensor& x) const;

  /// Rounds an activation. The grid must have one entry.
  Term encode(Term x) const;
  /// Packed, if `may_pack` and the CPU's products take the codes.
  GridConstant stored(const Tensor& x, bool may_pack) const;
  /// As the operands of a Decode. Codes of 4 bits or fewer take 4 if `has_nibbles`.
  GridConstant spelled(const Tensor& x, bool has_nibbles = false) const;

  bool operator==(const Grid&) const = default;
};

}  // namespace planish
