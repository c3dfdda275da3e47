#pragma once

#include "ir/op.h"

namespace planish {

/// Rounds an activation to an integer encoding with one level of f32 scales. Each group's largest magnitude becomes
/// the largest code, and ties round to even.
struct Encode {
  static constexpr std::string_view kName = "Encode";
  static constexpr OpTraits kTraits{.row_wise = true};
  /// A group with nothing larger becomes zeros, since the reciprocal of its scale would overflow.
  static constexpr float kNegligible = 1e-30F;
  Encoding encoding;

  void fields(auto visit) { visit("encoding", encoding); }
  TensorType infer(OperandTypes in) const;
  void evaluate(Views in, Views out) const;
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
};

}  // namespace planish
