#pragma once

#include "ir/graph.h"

namespace planish::cpu {

/// Softmax(masked(q k * scale)) v, as exporters spell it out in standard operators, and with their broadcasting.
/// The operands and the result are read and written through a Transpose each.
struct DenseAttention {
  static constexpr std::string_view kName = "cpu.DenseAttention";
  /// Then a mask for each of `masks`, followed by the one number that it puts in, if it is a choice.
  enum Operand { kQueries, kKeys, kValues, kFirstMask };
  static constexpr OpTraits kTraits{.required = kFirstMask, .variadic = true};
  enum Mask : int64_t { kAdded, kKeepsWhereTrue, kKeepsWhereFalse };

  std::vector<int64_t> query_perm;
  std::vector<int64_t> key_perm;  ///< leads to [..., depth, keys]
  std::vector<int64_t> value_perm;
  std::vector<int64_t> result_perm;
  float scale = 1;
  /// In the order in which they apply.
  std::vector<int64_t> masks;
  /// Whether weights that are NaN become 0.
  int64_t clears_nan = 0;

  void fields(auto visit) {
    visit("query_perm", query_perm);
    visit("key_perm", key_perm);
    visit("value_perm", value_perm);
    visit("result_perm", result_perm);
    visit("scale", scale);
    visit("masks", masks);
    visit("clears_nan", clears_nan);
  }
  TensorType infer(OperandTypes in) const;
};

void fuse_attention(Graph& graph);

}  // namespace planish::cpu
