#pragma once

#include "ir/op.h"
#include "ops/ragged_layout.h"

namespace planish {

/// Attention over keys and values that lie in a caller's own layout, which two trusted tables describe. A score is
/// clamp((q . k + key bias) * scale) + mask + slope * distance. A query that sees no key gives zeros.
/// Files never hold it.
struct RaggedAttention : RaggedSettings {
  static constexpr std::string_view kName = "RaggedAttention";
  enum Operand {
    kQueries,  ///< f32 [queries, heads, size]
    kKeys,     ///< [rows, size] in f32, f16, bf16 or i8
    kValues,   ///< Likewise. The first `value_size` columns count.
    kSpans,    ///< i64, a QuerySpan in each row
    kRuns,     ///< i64, a KeyRun in each row
    /// These two hold the rows that follow those of the first two.
    kMoreKeys,
    kMoreValues,
    kMask,       ///< f32, f16 or bf16
    kSlopes,     ///< f32 [heads]
    kKeyBiases,  ///< f32 [rows]
    /// f32 [heads]. The softmax's numerators, of which the largest is 1, are rounded to 127 of these at most.
    kWeightSteps,
    kOperands
  };
  static constexpr OpTraits kTraits{.required = kMoreKeys, .optional = kOperands - kMoreKeys};
  static constexpr int64_t kSpanColumns = sizeof(QuerySpan) / sizeof(int64_t);
  static constexpr int64_t kRunColumns = sizeof(KeyRun) / sizeof(int64_t);

  void fields(auto visit) {
    visit("kv_heads", kv_heads);
    visit("value_size", value_size);
    visit("key_step", key_step);
    visit("head_step", head_step);
    visit("scale", scale);
    visit("lowest_score", lowest_score);
    visit("highest_score", highest_score);
    visit("is_causal", is_causal);
    visit("window", window);
    visit("mask_head_step", mask_head_step);
    visit("mask_query_step", mask_query_step);
    visit("mask_hides", mask_hides);
    visit("slope", slope);
  }
  TensorType infer(OperandTypes in) const;
  void evaluate(Views in, Views out) const;
  /// The start of a row of the keys or, for `part` 1, of the values.
  static const std::byte* row_of(Views in, int part, int64_t row);
};

}  // namespace planish
