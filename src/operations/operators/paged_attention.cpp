#include "operations/operators/attending.h"
#include "operations/operators/bytes.h"

namespace planish::ops {
namespace {

using Paged = PagedAttentionParam;

bool has_byte_queries(const Paged& param) { return param.quant_type >= Paged::TYPE_QUANT_QKV_OFFLINE; }

/// With compression, each KV head of a sequence is a *history* of its own, and otherwise the whole sequence is.
struct PagedPlanner {
  Pages pages;
  HostLists::List key_counts, query_counts, statuses;
  int64_t sequences, histories_each, tokens, heads_in_history;
  std::optional<MaskLayout> mask;
  bool is_mask_by_token;

  void operator()(const HostLists::Reader& read, Views out) const {
    SpanWriter spans(out);
    std::fill_n(out[2].as<int64_t>(), out[2].size(), 0);
    int64_t token = 0;
    for (int64_t sequence = 0; sequence < sequences; ++sequence) {
      if (statuses && read(statuses, sequence, INT32_MIN, INT32_MAX) == 0) continue;
      int64_t count = 0;
      for (int64_t head = 0; head < histories_each; ++head) {
        const int64_t history = sequence * histories_each + head;
        const int64_t keys = read(key_counts, history, 0, pages.most_keys());
        if (keys == 0) continue;
        count = query_counts ? read(query_counts, sequence, 0, keys) : 1;
        if (count == 0 || token + count > tokens) break;
        QuerySpan& span = spans.start(token * histories_each + head, count);
        pages.add_keys(read, history, keys, spans);
        if (mask)
          span.mask = mask->start_for(span, sequence,
                                      is_mask_by_token ? token
                                      : query_counts   ? span.position
                                                       : 0) +
                      head * heads_in_history * mask->head_step;
        if (out[2].size() > 0) out[2].as<int64_t>()[token] = sequence;
      }
      token += count;
    }
    require_total(read.label(query_counts ? query_counts : key_counts), token, tokens, "q");
  }
};

class PagedAttending {
 public:
  PagedAttending(const Call& call, const Paged& param)
      : call_(call),
        param_(param),
        heads_(param.head_num, param.kv_head_num),
        histories_each_(param.compress_type == Paged::COMPRESS_TYPE_UNDEFINED ? 1 : heads_.keys),
        in_history_(heads_.queries / histories_each_, heads_.keys / histories_each_),
        attending_(in_history_, param.qk_scale),
        q_((has_byte_queries(param) ? call["q"].typed({DType::i8}) : call["q"].of_floats())
               .shaped({kAny, heads_.queries, kAny})) {}

  Operands build() {
    const int64_t tokens = q_.length(0);
    const int64_t size = head_size_of(q_, 1, heads_.queries);
    const Terms tables = plan(set_caches(size));
    Term queries = q_.floats();
    if (call_.has("logn")) queries = queries * reshaped(call_["logn"].floats().take(0, tables[2]), {tokens, 1, 1});
    if (has_byte_queries(param_)) attending_.scale_bytes(call_, "k_descale", "v_descale");
    const int64_t value_size = attending_.op.value_size;
    const bool has_byte_cache = param_.quant_type == Paged::TYPE_DEQUANT_FUSION;
    const auto by_kv_head = [&](Term x) { return reshaped(x, {tokens, heads_.keys, heads_.group(), x.width()}); };
    const auto by_channel = [&](const char* name, int64_t width) {
      return call_[name].shaped({heads_.keys * width}).viewed({heads_.keys, 1, width});
    };
    // The keys' offsets add the same to all the scores of a query, which changes nothing.
    if (call_.has("k_offset")) by_channel("k_offset", size).typed({DType::i32});
    if (has_byte_cache) queries = by_kv_head(queries) * scales_in(by_channel("k_descale", size));
    Term mixed =
        by_kv_head(attending_.run(reshaped(queries, {tokens * histories_each_, in_history_.queries, size}), tables));
    if (call_.has("v_offset")) mixed = mixed + by_channel("v_offset", value_size).typed({DType::i32}).floats();
    if (has_byte_cache) mixed = mixed * scales_in(by_channel("v_descale", value_size));
    return {{reshaped(mixed, {tokens, heads_.queries, value_size}),
             has_byte_queries(param_) ? half_type(param_.out_data_type) : q_.dtype()}};
  }

 private:
  /// Gives the blocks, and the tokens in one.
  std::pair<int64_t, int64_t> set_caches(int64_t size) {
    const bool is_by_head_first = param_.input_layout == TYPE_BNSD;
    const DType dtype = param_.quant_type == Paged::TYPE_QUANT_UNQUANT ? q_.dtype() : DType::i8;
    const Operand k = call_["k_cache"].typed({dtype}).shaped(
        is_by_head_first ? Index{kAny, in_history_.keys, kAny, size} : Index{kAny, kAny, in_history_.keys, size});
    const Operand v = call_["v_cache"].typed({dtype}).shaped({k.length(0), k.length(1), k.length(2), kAny});
    if (v.size() == 0) v.refuse("have room for a token");
    attending_.set_rows(k, v, size, v.length(3));
    const int64_t block_size = k.length(is_by_head_first ? 2 : 1);
    if (is_by_head_first) std::tie(attending_.op.key_step, attending_.op.head_step) = std::pair{1, block_size};
    if (call_.has("razor_offset"))
      attending_.operands[RaggedAttention::kKeyBiases] =
          call_["razor_offset"].typed({DType::f32}).shaped({k.length(0), block_size}).viewed({kAny}).floats();
    return {k.length(0), block_size};
  }

  std::optional<MaskLayout> set_mask(int64_t sequences) {
    if (!call_.has("mask")) return std::nullopt;
    const Operand mask = has_byte_queries(param_) ? call_["mask"].of_floats() : call_["mask"].typed({q_.dtype()});
    const auto among = [&](std::initializer_list<std::string_view> forms) {
      return MaskLayout(mask, forms, sequences, heads_.queries);
    };
    MaskLayout layout = param_.calc_type == Paged::CALC_TYPE_SPEC    ? among({"QK"})
                        : param_.mask_type == Paged::MASK_TYPE_ALIBI ? among({"BH1K", "H1K"})
                                                                     : among({"B1K", "1K"});
    attending_.set_mask(mask, layout);
    return layout;
  }

  Terms plan(std::pair<int64_t, int64_t> blocks) {
    const int64_t histories = sequences_in(call_["context_lens"]);
    if (histories % histories_each_)
      call_["context_lens"].refuse(fmt::format("have {} entries for each sequence", histories_each_));
    const int64_t sequences = histories / histories_each_;
    if (call_.has("logn") &&
        call_["logn"].typed({DType::f32}).shaped({kAny}).length(0) < std::max<int64_t>(sequences, 1))
      call_["logn"].refuse(fmt::format("have an entry for each of {} sequences", sequences));
    HostLists lists(call_);
    const PagedPlanner planner{
        {lists, call_["block_tables"], histories, blocks.first, blocks.second, blocks.second * in_history_.keys},
        lists.add("context_lens", {histories}),
        lists.add("q_seq_len", {sequences}),
        lists.add("batch_status", {sequences}),
        sequences,
        histories_each_,
        q_.length(0),
        in_history_.queries,
        set_mask(sequences),
        param_.mask_type == Paged::MASK_TYPE_SPEC};
    std::vector<Index> shapes = SpanWriter::shapes(histories, histories * planner.pages.columns);
    shapes.push_back({call_.has("logn") ? q_.length(0) : 0});
    return lists.plan(shapes, planner);
  }

  const Call& call_;
  const Paged& param_;
  Heads heads_;
  int64_t histories_each_;
  Heads in_history_;
  Attending attending_;
  Operand q_;
};

}  // namespace

Definition define(const PagedAttentionParam& param) {
  static_cast<void>(Heads(param.head_num, param.kv_head_num));
  using Option = std::pair<bool, const char*>;
  const Option spec{param.calc_type == Paged::CALC_TYPE_SPEC, "calc_type CALC_TYPE_SPEC"};
  const Option logn{param.scale_type == Paged::SCALE_TYPE_LOGN, "scale_type SCALE_TYPE_LOGN"};
  const Option by_head_first{param.input_layout == TYPE_BNSD, "input_layout TYPE_BNSD"};
  const Option byte_cache{param.quant_type == Paged::TYPE_DEQUANT_FUSION, "quant_type TYPE_DEQUANT_FUSION"};
  const Option merged{param.compress_type == Paged::COMPRESS_TYPE_KVHEAD_ROPE,
                      "compress_type COMPRESS_TYPE_KVHEAD_ROPE"};
  const bool has_mask = param.mask_type != Paged::UNDEFINED;
  require_at_most_one({spec,
                       logn,
                       by_head_first,
                       {has_byte_queries(param), "a QKV quant_type"},
                       {param.compress_type != Paged::COMPRESS_TYPE_UNDEFINED, "compress_type"}});
  require_at_most_one({spec, logn, by_head_first, byte_cache});
  require_at_most_one({spec, merged, {param.batch_run_status_enable, "batch_run_status_enable"}});
  require_at_most_one({merged, {has_mask, "mask_type"}});
  require_option(!spec.first || param.mask_type == Paged::MASK_TYPE_SPEC || param.mask_type == Paged::MASK_TYPE_NORM,
                 "{} needs the mask_type MASK_TYPE_SPEC or MASK_TYPE_NORM.", spec.second);
  require_option(spec.first || param.mask_type != Paged::MASK_TYPE_SPEC, "mask_type MASK_TYPE_SPEC needs the {}.",
                 spec.second);
  require_option(byte_cache.first || !param.has_quant_offset, "has_quant_offset needs the {}.", byte_cache.second);
  if (has_byte_queries(param)) half_type(param.out_data_type);
  const bool has_scales = param.quant_type != Paged::TYPE_QUANT_UNQUANT;
  return {{"q", "k_cache", "v_cache", "block_tables", "context_lens", input_if(has_mask, "mask"),
           input_if(param.batch_run_status_enable, "batch_status"), input_if(has_scales, "k_descale"),
           input_if(param.has_quant_offset, "k_offset"), input_if(has_scales, "v_descale"),
           input_if(param.has_quant_offset, "v_offset"), input_if(spec.first, "q_seq_len"),
           input_if(merged.first, "razor_offset"),
           input_if(param.quant_type == Paged::TYPE_QUANT_QKV_OFFLINE, "p_scale"), input_if(logn.first, "logn")},
          1,
          [=](Call& call) { return PagedAttending(call, param).build(); }};
}

}  // namespace planish::ops
