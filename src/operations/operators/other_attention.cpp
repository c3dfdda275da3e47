// RelayAttention, RazorFusionAttention and FaUpdate.

#include "operations/operators/attending.h"

namespace planish::ops {
namespace {

Operand in_layout_of(const Operand& q, Term mixed) {
  return {q.rank() == 3 ? mixed : reshaped(mixed, {q.length(0), shape_of(mixed)[1] * mixed.width()}), q.dtype()};
}

Operands attend_after_prefixes(const Call& call, const Heads& heads, double scale) {
  const Operand q = by_head(call["q"].of_floats(), heads.queries);
  const int64_t sequences = q.length(0);
  Attending attending(heads, scale);
  // Gives the sequences or groups, and the tokens of each.
  const auto set_rows = [&](const char* keys, const char* values, bool are_shared) {
    const Operand k = call[keys].typed({q.dtype()});
    const Operand v = call[values].typed({q.dtype()});
    if (head_size_of(k, 2, heads.keys) != q.length(2))
      k.refuse(fmt::format("have heads of {}, as 'q' does", q.length(2)));
    const int64_t value_size = head_size_of(v, 2, heads.keys);
    if (v.length(0) != k.length(0) || v.length(1) != k.length(1) ||
        (are_shared && value_size != attending.op.value_size))
      v.refuse(fmt::format("have the tokens of '{}', and heads like those of 'v'", keys));
    attending.set_rows(k, v, q.length(2), value_size, are_shared);
    return std::array{k.length(0), k.length(1)};
  };
  const auto own = set_rows("k", "v", false);
  const auto shared = set_rows("k_share", "v_share", true);
  if (own[0] != sequences) call["k"].refuse(fmt::format("have {} sequences, as 'q' does", sequences));

  HostLists lists(call);
  const HostLists::List lengths = lists.add("seq_len", {sequences});
  const HostLists::List key_counts = lists.add("kv_seq_len", {sequences});
  const HostLists::List groups = lists.add("share_map", {sequences});
  const HostLists::List prefixes = lists.add("share_len", {shared[0]});
  const Terms tables =
      lists.plan(SpanWriter::shapes(sequences, 2 * sequences), [=](const HostLists::Reader& read, Views out) {
        SpanWriter spans(out);
        for (int64_t sequence = 0; sequence < sequences; ++sequence) {
          const int64_t group = read(groups, sequence, -1, shared[0] - 1);
          const int64_t prefix = group < 0 ? 0 : read(prefixes, group, 0, shared[1]);
          spans.start(sequence, read(lengths, sequence, 1, 1));
          spans.add_keys((sequences * own[1] + group * shared[1]) * heads.keys, prefix);
          spans.add_keys(sequence * own[1] * heads.keys, read(key_counts, sequence, prefix, prefix + own[1]) - prefix);
        }
      });
  return {in_layout_of(call["q"], attending.run(q.floats(), tables))};
}

/// Each block of an image's tile is a span, with a run in each tile of the keys.
class RazorPattern {
 public:
  static constexpr int64_t kBlock = 128;

  explicit RazorPattern(const RazorFusionAttentionParam& param)
      : queries(element_count(Index{param.razor_len, param.tile_q}) + param.text_q_len),
        keys(element_count(Index{param.razor_len, param.tile_kv}) + param.text_kv_len),
        param_(param) {}

  Terms tables(Term graph, int64_t sequences, int64_t kv_heads) const {
    const int64_t spans_each = param_.tile_q * ceil_div(param_.razor_len, kBlock) + 1;
    std::vector<Tensor> tensors;
    for (const Index& shape :
         SpanWriter::shapes(sequences * spans_each,
                            element_count(Index{sequences, spans_each, param_.razor_len ? param_.tile_kv + 1 : 1})))
      tensors.emplace_back(DType::i64, shape);
    SpanWriter spans(std::vector<TensorView>(tensors.begin(), tensors.end()));
    for (int64_t sequence = 0; sequence < sequences; ++sequence) write(spans, sequence, kv_heads);
    return {graph.constant(tensors[0]), graph.constant(tensors[1])};
  }

  int64_t queries;
  int64_t keys;

 private:
  void write(SpanWriter& spans, int64_t sequence, int64_t kv_heads) const {
    const int64_t length = param_.razor_len;
    const auto add_keys = [&](int64_t first, int64_t end) {
      spans.add_keys((sequence * keys + first) * kv_heads, end - first);
    };
    for (int64_t query = 0, count = 0; query < param_.tile_q * length; query += count) {
      const int64_t start = query % length;
      count = std::min(kBlock, length - start);
      spans.start(sequence * queries + query, count);
      for (int64_t tile = 0; tile < param_.tile_kv; ++tile)
        add_keys(tile * length + std::max<int64_t>(start + kBlock - param_.pre_tokens, 0),
                 tile * length + std::min(start + param_.next_tokens, length));
      add_keys(param_.tile_kv * length, keys);
    }
    if (param_.text_q_len == 0) return;
    spans.start(sequence * queries + param_.tile_q * length, param_.text_q_len);
    add_keys(0, keys);
  }

  RazorFusionAttentionParam param_;
};

}  // namespace

Definition define(const RelayAttentionParam& param) {
  require_option(param.mask_type == RelayAttentionParam::MASK_TYPE_UNDEFINED,
                 "mask_type cannot be MASK_TYPE_NORM. PagedAttention takes masks, and shares blocks.");
  return {{"q", "k", "v", "k_share", "v_share", "mask", "seq_len", "kv_seq_len", "share_map", "share_len"},
          1,
          [heads = Heads(param.head_num, param.kv_head_num), scale = param.qk_scale](Call& call) {
            return attend_after_prefixes(call, heads, scale);
          }};
}

Definition define(const RazorFusionAttentionParam& param) {
  const Heads heads(param.head_num, param.kv_head_num);
  require_option(std::min({param.razor_len, param.tile_q, param.tile_kv, param.text_q_len, param.text_kv_len}) >= 0,
                 "razor_len, tile_q, tile_kv, text_q_len and text_kv_len must not be negative.");
  for (const int64_t reach : {param.pre_tokens, param.next_tokens})
    require_option(reach >= 0 && reach % RazorPattern::kBlock == 0,
                   "pre_tokens and next_tokens must be multiples of 128, and not {}.", reach);
  const RazorPattern pattern(param);
  require_option(pattern.queries > 0 && pattern.keys > 0,
                 "razor_len with tile_q and tile_kv, or text_q_len and text_kv_len, must give some tokens.");
  return {{"q", "k", "v"}, 1, [=](Call& call) {
            const Operand q = by_head(call["q"].of_floats(), heads.queries);
            if (q.length(0) % pattern.queries)
              q.refuse(fmt::format("have {} tokens for each sequence", pattern.queries));
            const int64_t sequences = q.length(0) / pattern.queries;
            const Operand k = by_head(call["k"].typed({q.dtype()}), heads.keys)
                                  .shaped({sequences * pattern.keys, heads.keys, q.length(2)});
            const Operand v = by_head(call["v"].typed({q.dtype()}), heads.keys).shaped({k.length(0), heads.keys, kAny});
            Attending attending(heads, param.qk_scale);
            attending.set_rows(k, v, q.length(2), v.length(2));
            return Operands{in_layout_of(
                call["q"], attending.run(q.floats(), pattern.tables(call.graph(), sequences, heads.keys)))};
          }};
}

Definition define(const FaUpdateParam& param) {
  require_option(param.sp > 0, "sp is {}, but must be above 0.", param.sp);
  return {
      {"lse", "o"}, 1, [shards = param.sp](Call& call) {
        const Operand lse = call["lse"].typed({DType::f32}).shaped({shards, kAny});
        const Operand o = call["o"].typed({DType::f32}).shaped({shards, lse.length(1), kAny});
        const Term shares = reshaped(lse.floats().apply(Softmax{0}), {shards, lse.length(1), 1});
        return Operands{{reshaped((o.floats() * shares).reduce("Add", {0}), {o.length(1), o.length(2)}), o.dtype()}};
      }};
}

}  // namespace planish::ops
