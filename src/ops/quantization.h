#pragma once

#include "ir/op.h"

namespace planish {

/// Adding 1.5 * 2^23 leaves no bits for a fraction. Unlike nearbyint(), this vectorizes everywhere.
inline float nearest_code(float value, float lowest, float highest) {
  value = value < lowest ? lowest : value;
  value = value > highest ? highest : value;
  return (value + 0x1.8p23F) - 0x1.8p23F;
}

/// (x, optional scale, optional zero point) rounds an activation to an encoding with one level of f32 scales. Ties
/// round to even. Signed codes lie as far below zero as above; natural and fp8 ones use their whole range. With a
/// scale, the code is x / scale + zero point, saturated; both broadcast against x. Without one, the codes span each
/// group's largest magnitude on both sides of zero or, if the encoding has a level of zero points, its range.
struct Encode {
  static constexpr std::string_view kName = "Encode";
  static constexpr OpTraits kTraits{.optional = 2, .row_wise = true};
  enum Operand { kScale = 1, kZeroPoint };
  /// A group with nothing larger becomes zeros, since the reciprocal of its scale would overflow.
  static constexpr float kNegligible = 1e-30F;
  static constexpr float kLargestFp8 = 448;
  Encoding encoding;

  /// The encoding of 8 bits whose scale is an operand.
  static Encoding int8_with_given_scale() { return Encoding::rows_of(Encoding::Codes::integer); }
  void fields(auto visit) { visit("encoding", encoding); }
  TensorType infer(OperandTypes in) const;
  Value* decompose(Graph& graph, const Values& in) const;
  void gradient(Backward& pass) const;
};

/// (x) gives the scale and the zero point with which the codes of encoding() span all of x, and 0, as ONNX's
/// DynamicQuantizeLinear finds them.
struct SpanningGrid {
  static constexpr std::string_view kName = "SpanningGrid";
  static constexpr OpTraits kTraits{};

  static Encoding encoding() { return Encoding::rows_of(Encoding::Codes::natural); }
  /// x, rounded to its own grid.
  static Value* encode(Graph& graph, Value* x);
  Types infer(OperandTypes in) const;
  Values decompose(Graph& graph, const Values& in) const;
};

/// Multiplies each run of `block` elements along the last axis by the orthonormal Sylvester-Hadamard matrix, which
/// spreads a large element over its whole block. It is its own inverse.
struct Rotate {
  static constexpr std::string_view kName = "Rotate";
  static constexpr OpTraits kTraits{.row_wise = true};
  static constexpr int64_t kMinBlock = 8;
  static constexpr int64_t kMaxBlock = 1024;
  int64_t block = 0;

  void fields(auto visit) { visit("block", block); }
  TensorType infer(OperandTypes in) const;
  Value* decompose(Graph& graph, const Values& in) const;
  void gradient(Backward& pass) const;
};

}  // namespace planish
