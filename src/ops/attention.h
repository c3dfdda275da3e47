#pragma once

#include "ops/builder.h"

// Activations here are [batch, length, heads * head size].

namespace planish {

/// The place of each token in its sequence, as i64 [batch, length]. Only the operand's first two lengths matter.
struct Positions {
  static constexpr std::string_view kName = "Positions";
  static constexpr OpTraits kTraits{};

  TensorType infer(OperandTypes in) const;
  void evaluate(Views in, Views out) const;
};

/// Whether the whole sequence of each token is longer than `limit`, as bool [batch, length]. A sequence that grows past
/// the limit must be computed afresh.
struct Exceeds {
  static constexpr std::string_view kName = "Exceeds";
  static constexpr OpTraits kTraits{};
  int64_t limit = 0;

  void fields(auto visit) { visit("limit", limit); }
  TensorType infer(OperandTypes in) const;
  Value* decompose(Graph& graph, const Values& in) const;
};

/// (positions, n frequencies) gives n cosines and then n sines for each position, all times `scale`.
struct RopeTable {
  static constexpr std::string_view kName = "RopeTable";
  static constexpr OpTraits kTraits{.required = 2};
  float scale = 1;

  void fields(auto visit) { visit("scale", scale); }
  TensorType infer(OperandTypes in) const;
  Value* decompose(Graph& graph, const Values& in) const;
};

/// (x, a RopeTable). At the start of each head, as wide as the table, element i of the first half turns with element i
/// of the second.
struct Rope {
  static constexpr std::string_view kName = "Rope";
  static constexpr OpTraits kTraits{.required = 2, .row_wise = true};
  int64_t head_size = 0;  ///< 0 for the table's width.

  void fields(auto visit) { visit("head_size", head_size); }
  TensorType infer(OperandTypes in) const;
  Value* decompose(Graph& graph, const Values& in) const;
};

struct AttentionSpec {
  int64_t heads = 1;
  int64_t kv_heads = 1;
  float scale = 1;
  /// How many tokens a query sees, itself included; 0 for all before it.
  int64_t window = 0;
  /// The state that generation keeps: keys and values are rounded to this type before use. It is f32, f16, or i8 with
  /// a scale for each head of each token.
  DType state = DType::f32;
  /// Unless it is 0, a score s becomes cap * tanh(s / cap).
  float score_cap = 0;

  void fields(auto visit) {
    visit("heads", heads);
    visit("kv_heads", kv_heads);
    visit("scale", scale);
    visit("window", window);
    visit("state", state);
    visit("score_cap", score_cap);
  }
  /// The first position that a query at `position` sees.
  int64_t first_visible(int64_t position) const { return window && position >= window ? position - window + 1 : 0; }
  /// Checks q, k, v and the last operand, the distance bias, and returns the size of a head.
  int64_t checked_head_size(OperandTypes in) const;
  /// Keys or values, with a head along the last axis, as the state holds them.
  Term rounded(Term heads_last) const;
  /// Scales and caps the products [batch, heads, queries, keys], and adds any bias. The i64 `distance` [queries, keys]
  /// is how far each key lies before its query.
  Term scores(Term products, Term distance, Term distance_bias) const;
};

/// (q, k, v, optional distance bias [heads, n]): causal attention along the length. The score of a key that lies d
/// tokens back gains column d of the bias, or its last.
struct Attention : AttentionSpec {
  static constexpr std::string_view kName = "Attention";
  static constexpr OpTraits kTraits{.required = 3, .optional = 1};

  TensorType infer(OperandTypes in) const;
  Value* decompose(Graph& graph, const Values& in) const;
};

/// Attention for a ragged list of tokens. It writes their keys and values into the pages, then attends over each
/// token's sequence up to its position. The compiler makes it from Attention; files never hold it.
struct PagedAttention : AttentionSpec {
  static constexpr std::string_view kName = "PagedAttention";
  /// After q, k and v: each token's position and its row in the block table, both i64; that table, i64
  /// [sequences, blocks], which gives a page for each kPageTokens positions; the pages; and the distance bias.
  enum Operand { kPositions = 3, kSequences, kBlockTable, kPages, kDistanceBias };
  static constexpr OpTraits kTraits{.required = 7, .optional = 1, .state = kPages};
  static constexpr int64_t kPageTokens = 64;

  /// Each page has this many elements for the keys of each head, and as many for its values. Their order within
  /// that room is the back end's choice.
  static int64_t page_part_size(int64_t head_size, DType state) {
    return kPageTokens * (round_up(head_size, 16) + (state == DType::i8 ? int64_t{sizeof(float)} : 0));
  }
  TensorType pages_type(const Dim& count, int64_t head_size) const {
    return {state, {count, kv_heads, 2, page_part_size(head_size, state)}};
  }
  /// Rounds one head to i8, and returns its scale. That is NaN if an element is not finite.
  static float round_head(std::span<const float> head, int8_t* codes);
  TensorType infer(OperandTypes in) const;
  void evaluate(Views in, Views out) const;
};

}  // namespace planish
