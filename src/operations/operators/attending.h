#pragma once

#include "operations/operators/lengths.h"
#include "ops/ragged_attention.h"

// What the attention operators share. Each describes its layout to RaggedAttention.

namespace planish::ops {

struct Heads {
  /// Throws unless they make sense. `kv_heads` of 0 means as many.
  Heads(int64_t heads, int64_t kv_heads);

  int64_t group() const { return queries / keys; }

  int64_t queries;
  int64_t keys;
};

/// [tokens, heads, size], from that or from [tokens, heads * size].
Operand by_head(const Operand& x, int64_t heads);
/// The size of a head, where `x` ends in [heads, size] or, after `leading` axes, in the two merged.
int64_t head_size_of(const Operand& x, int64_t leading, int64_t heads);

/// Fills RaggedAttention's two tables, the first two of `out`.
class SpanWriter {
 public:
  explicit SpanWriter(Views out);
  static std::vector<Index> shapes(int64_t spans, int64_t runs) {
    return {{spans, RaggedAttention::kSpanColumns}, {runs, RaggedAttention::kRunColumns}};
  }

  QuerySpan& start(int64_t first_query, int64_t queries);
  /// To the last span, whose last query is at its last key.
  void add_keys(int64_t row, int64_t count);

 private:
  QuerySpan* next_span_;
  KeyRun* runs_;
  int64_t used_runs_ = 0;
};

/// The block table of a paged cache.
struct Pages {
  /// `blocks` are those of the cache. Each has `block_size` tokens, in `rows_in_block` rows.
  Pages(HostLists& lists, const Operand& given, int64_t sequences, int64_t blocks, int64_t block_size,
        int64_t rows_in_block);

  int64_t most_keys() const { return columns * block_size; }
  void add_keys(const HostLists::Reader& read, int64_t sequence, int64_t keys, SpanWriter& spans) const;

  HostLists::List table;
  int64_t columns;
  int64_t blocks;
  int64_t block_size;
  int64_t rows_in_block;
};

/// Where a mask keeps what.
struct MaskLayout {
  /// Each of `forms` names the axes of one: B, H, Q and K, and 1 for an idle one. An axis of queries may be 1 too.
  MaskLayout(const Operand& mask, std::initializer_list<std::string_view> forms, int64_t sequences, int64_t heads);

  /// QuerySpan::mask, for queries from `first_row` on. Throws if the mask is too small for the span.
  int64_t start_for(const QuerySpan& span, int64_t sequence, int64_t first_row) const;

  std::string label;
  int64_t sequence_step = 0;
  int64_t head_step = 0;
  int64_t query_step = 0;
  int64_t rows = 1;
  int64_t columns = 0;
};

/// A RaggedAttention node in the making.
struct Attending {
  Attending(const Heads& heads, double scale);

  /// Their last axis is a row.
  void set_rows(const Operand& keys, const Operand& values, int64_t size, int64_t value_size, bool are_further = false);
  void set_mask(const Operand& mask, const MaskLayout& layout);
  /// For int8 q, k and v, with the inputs of those names and `p_scale`, if there is one.
  void scale_bytes(const Call& call, const char* product_scales, const char* value_scales);
  /// `queries` are f32 [tokens, heads, size], and `tables` start with a SpanWriter's.
  Term run(Term queries, const Terms& tables);

  int64_t heads;
  RaggedAttention op;
  std::array<Term, RaggedAttention::kOperands> operands;
  Term query_factors;
  Term result_factors;
};

}  // namespace planish::ops
