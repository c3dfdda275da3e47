#pragma once

#include "ir/op.h"
#include "ops/sparse_row.h"

namespace planish {

/// (i8 x [batch, rows, depth], i8 weights [batch, outputs, depth]) gives the sums of their products as i32 [batch,
/// rows, outputs]. With a third operand, u8 [batch, outputs, n], the last two are the values and places of SparseRows.
/// Files never hold it.
struct ByteProduct {
  static constexpr std::string_view kName = "ByteProduct";
  static constexpr OpTraits kTraits{.required = 2, .optional = 1};
  /// No sum of so many can overflow.
  static constexpr int64_t kDeepest = INT32_MAX / (128 * 128);

  TensorType infer(OperandTypes in) const;
  void evaluate(Views in, Views out) const;
};

}  // namespace planish
