#pragma once

#include "operations/operators/attending.h"

namespace planish::ops {

using Self = SelfAttentionParam;

inline bool has_slopes(const Self& param) {
  return param.mask_type >= Self::MASK_TYPE_ALIBI_COMPRESS &&
         param.mask_type <= Self::MASK_TYPE_ALIBI_COMPRESS_LEFT_ALIGN;
}
inline bool has_byte_inputs(const Self& param) { return param.quant_type != Self::TYPE_QUANT_UNQUANT; }

/// The steps that all the modes have.
class SelfAttending {
 protected:
  SelfAttending(const Call& call, const Self& param)
      : call_(call),
        param_(param),
        heads_(param.head_num, param.kv_head_num),
        lists_(call),
        attending_(heads_, param.qk_scale * (param.calc_type == Self::PA_ENCODER ? 1 : param.q_scale)),
        q_(has_byte_inputs(param) ? call["q"].typed({DType::i8}) : call["q"].of_floats()),
        is_by_head_first_(param.input_layout == TYPE_BNSD) {
    RaggedAttention& op = attending_.op;
    if (param.clamp_type == Self::CLAMP_TYPE_MIN_MAX)
      std::tie(op.lowest_score, op.highest_score) = std::pair{param.clamp_min, param.clamp_max};
    op.is_causal = param.is_triu_mask || param.mask_type >= Self::MASK_TYPE_NORM_COMPRESS;
    op.window = param.window_size;
    if (!has_slopes(param)) return;
    op.slope = param.mask_type - Self::MASK_TYPE_ALIBI_COMPRESS;
    attending_.operands[RaggedAttention::kSlopes] =
        call["slopes"].typed({DType::f32}).shaped({heads_.queries}).floats();
  }

  /// Finishes spans, and notes which `logn` each query takes in the third of `out`.
  struct Finisher {
    std::optional<MaskLayout> mask;
    std::string logn_label;
    int64_t logn_count = -1;
    bool is_logn_by_sequence = false;

    void operator()(QuerySpan& span, int64_t sequence, Views out) const {
      if (mask) {
        span.mask = mask->start_for(span, sequence, 0);
        // A promise of a triangle must not hide more than the mask, which counts queries from 0.
        span.position = std::max<int64_t>(span.position, 0);
      }
      if (logn_count < 0) return;
      const int64_t needed = is_logn_by_sequence ? sequence + 1 : span.queries;
      if (needed > logn_count) fail<UsageError>("{} has {} entries, but needs {}.", logn_label, logn_count, needed);
      for (int64_t query = 0; query < span.queries; ++query)
        out[2].as<int64_t>()[span.first_query + query] = is_logn_by_sequence ? sequence : query;
    }
  };

  Finisher finisher(int64_t sequences) {
    Finisher finish{.is_logn_by_sequence = param_.calc_type == Self::DECODER};
    if (call_.has("logn")) {
      finish.logn_label = call_["logn"].label;
      finish.logn_count = call_["logn"].typed({DType::f32}).shaped({kAny}).length(0);
    }
    if (!call_.has("mask")) return finish;
    const Operand mask = has_byte_inputs(param_) ? call_["mask"].of_floats() : call_["mask"].typed({q_.dtype()});
    if (param_.mask_type == Self::MASK_TYPE_NORM)
      finish.mask = {mask, {"QK", "BQK", "B1QK"}, sequences, heads_.queries};
    if (param_.mask_type == Self::MASK_TYPE_ALIBI) finish.mask = {mask, {"HQK", "BHQK"}, sequences, heads_.queries};
    if (!finish.mask) return finish;
    attending_.set_mask(mask, *finish.mask);
    attending_.op.mask_hides = param_.mask_type == Self::MASK_TYPE_NORM && mask.dtype() == DType::bf16;
    return finish;
  }

  /// [tokens, heads, size]
  Operand queries(int64_t sequences) const {
    if (!is_by_head_first_) return by_head(q_, heads_.queries);
    const Operand q = q_.shaped({sequences, heads_.queries, kAny, kAny});
    const Operand by_token = q.holding(q.held().transpose({0, 2, 1, 3}));
    return by_head(by_token.viewed({sequences * q.length(2), heads_.queries, q.length(3)}), heads_.queries);
  }

  /// The spans, the runs and the index into `logn`; and then `more`.
  Terms plan(int64_t tokens, int64_t sequences, int64_t runs, const std::vector<Index>& more,
             std::function<void(const HostLists::Reader&, Views)> body) const {
    std::vector<Index> shapes = SpanWriter::shapes(sequences, runs);
    shapes.push_back({call_.has("logn") ? tokens : 0});
    shapes.insert(shapes.end(), more.begin(), more.end());
    return lists_.plan(shapes, [body = std::move(body)](const HostLists::Reader& read, Views out) {
      std::fill_n(out[2].as<int64_t>(), out[2].size(), 0);
      body(read, out);
    });
  }

  /// In the layout of q, with the heads of a 4-D one merged.
  Operands attend(const Operand& q, const Terms& tables) {
    Term numbers = q.floats();
    if (call_.has("logn")) numbers = numbers * reshaped(call_["logn"].floats().take(0, tables[2]), {q.length(0), 1, 1});
    const Term mixed = attending_.run(numbers, tables);
    const DType dtype = has_byte_inputs(param_) ? half_type(param_.out_data_type) : q.dtype();
    const int64_t size = attending_.op.value_size;
    if (is_by_head_first_)
      return {{reshaped(mixed, {q_.length(0), q_.length(2), heads_.queries, size}).transpose({0, 2, 1, 3}), dtype}};
    if (q_.rank() == 3) return {{mixed, dtype}};
    Index shape(q_.shape().begin(), q_.shape().begin() + q_.rank() / 2);
    shape.push_back(heads_.queries * size);
    return {{reshaped(mixed, shape), dtype}};
  }

  const Call& call_;
  const Self& param_;
  Heads heads_;
  HostLists lists_;
  Attending attending_;
  Operand q_;
  bool is_by_head_first_;
};

/// UNDEFINED, ENCODER and DECODER
Operands attend_over_cache(const Call& call, const Self& param);

}  // namespace planish::ops
