#include "operations/operators/self_attending.h"
#include "operations/schema.h"

namespace planish::ops {
namespace {

/// PA_ENCODER
class FreshAttending : SelfAttending {
 public:
  FreshAttending(const Call& call, const Self& param) : SelfAttending(call, param) {}

  Operands build() {
    const Operand seq_len = call_["seq_len"].shaped_as_any({{kAny}, {2, kAny}});
    const int64_t sequences = seq_len.length(-1);
    const Operand q = queries(sequences);
    const Operand k = set_keys(sequences, q.length(2));
    const HostLists::List lengths = lists_.add(seq_len);
    std::vector<std::pair<HostLists::List, int64_t>> offsets;
    if (has_byte_inputs(param_)) {
      attending_.scale_bytes(call_, "qk_descale", "v_descale");
      for (const char* name : {"qk_offset", "v_offset"})
        if (call_[name].size() > 0) offsets.emplace_back(lists_.add(call_[name]), call_[name].size());
    }
    const int64_t tokens = q.length(0);
    const int64_t key_tokens = k.length(0);
    const int64_t second_row = seq_len.rank() == 2 ? sequences : 0;
    const bool is_padded = is_by_head_first_;
    const int64_t query_room = is_padded ? q_.length(2) : tokens;
    const int64_t key_room = is_padded ? k.length(2) : key_tokens;
    const auto body = [=, kv_heads = heads_.keys, finish = finisher(sequences)](const HostLists::Reader& read,
                                                                                Views out) {
      for (const auto& [list, count] : offsets)
        for (int64_t at = 0; at < count; ++at) read(list, at, 0, 0);
      SpanWriter spans(out);
      int64_t query = 0;
      int64_t key = 0;
      for (int64_t sequence = 0; sequence < sequences; ++sequence) {
        const int64_t keys = read(lengths, second_row + sequence, 0, is_padded ? key_room : key_room - key);
        const int64_t count = keys ? read(lengths, sequence, 0, is_padded ? query_room : query_room - query) : 0;
        if (count > 0) {
          QuerySpan& span = spans.start(query, count);
          spans.add_keys(key * kv_heads, keys);
          finish(span, sequence, out);
        }
        query += is_padded ? query_room : count;
        key += is_padded ? key_room : keys;
      }
      require_total(read.label(lengths), query, tokens, "q");
      if (!is_padded) require_total(read.label(lengths), key, key_tokens, "k");
    };
    return attend(q, plan(tokens, sequences, sequences, {}, body));
  }

 private:
  Operand set_keys(int64_t sequences, int64_t size) {
    const auto arranged = [&](const char* name) {
      const Operand given = call_[name].typed({q_.dtype()});
      return is_by_head_first_ ? given.shaped({sequences, heads_.keys, kAny, kAny}) : by_head(given, heads_.keys);
    };
    const Operand k = arranged("k");
    if (k.length(-1) != size) k.refuse(fmt::format("have heads of {}, as 'q' does", size));
    const Operand v = call_.has("v") ? arranged("v") : k;
    if (!std::equal(k.shape().begin(), k.shape().end() - 1, v.shape().begin())) v.refuse("have as many tokens as 'k'");
    if (param_.mla_v_head_size > size)
      k.refuse(fmt::format("have heads of mla_v_head_size or more, which is {}", param_.mla_v_head_size));
    attending_.set_rows(k, v, size, v.length(-1));
    if (param_.mla_v_head_size) attending_.op.value_size = param_.mla_v_head_size;
    if (is_by_head_first_) std::tie(attending_.op.key_step, attending_.op.head_step) = std::pair{1, k.length(2)};
    return k;
  }
};

/// PREFIX_ENCODER
class PrefixAttending : SelfAttending {
 public:
  PrefixAttending(const Call& call, const Self& param) : SelfAttending(call, param) {}

  Operands build() {
    const int64_t sequences = sequences_in(call_["seq_len"]);
    const Operand q = queries(sequences);
    const Operand k = call_["k_cache"].typed({q.dtype()});
    const Operand v = call_["v_cache"].typed({q.dtype()});
    if (head_size_of(k, 2, heads_.keys) != q.length(2) || k.length(1) == 0)
      k.refuse(fmt::format("have blocks with heads of {}, as 'q' has", q.length(2)));
    const int64_t value_size = head_size_of(v, 2, heads_.keys);
    if (v.length(0) != k.length(0) || v.length(1) != k.length(1)) v.refuse("have the blocks of 'k_cache'");
    attending_.set_rows(k, v, q.length(2), value_size);
    const Pages pages(lists_, call_["block_tables"], sequences, k.length(0), k.length(1), k.length(1) * heads_.keys);
    const HostLists::List lengths = lists_.add("seq_len", {sequences});
    const HostLists::List key_lengths = lists_.add("kv_seq_len", {sequences});
    const int64_t tokens = q.length(0);
    const auto body = [=, finish = finisher(sequences)](const HostLists::Reader& read, Views out) {
      SpanWriter spans(out);
      int64_t query = 0;
      for (int64_t sequence = 0; sequence < sequences; ++sequence) {
        const int64_t keys = read(key_lengths, sequence, 0, pages.most_keys());
        const int64_t count = keys ? read(lengths, sequence, 0, std::min(keys, tokens - query)) : 0;
        if (count == 0) continue;
        QuerySpan& span = spans.start(std::exchange(query, query + count), count);
        pages.add_keys(read, sequence, keys, spans);
        finish(span, sequence, out);
      }
      require_total(read.label(lengths), query, tokens, "q");
    };
    return attend(q, plan(tokens, sequences, sequences * pages.columns, {}, body));
  }
};

void check_masks(const Self& param) {
  const std::string mask = member_name(param.mask_type);
  const bool slides = param.mask_type >= Self::MASK_TYPE_SLIDING_WINDOW_NORM;
  require_option(param.window_size >= 0 && slides == (param.window_size > 0),
                 "a window_size above 0 and a SLIDING_WINDOW mask_type need each other.");
  require_option(param.cache_type == Self::CACHE_TYPE_NORM || slides, "cache_type CACHE_TYPE_SWA needs a window_size.");
  require_option(param.is_triu_mask == 0 || (param.is_triu_mask == 1 && param.mask_type != Self::MASK_TYPE_UNDEFINED),
                 "is_triu_mask must be 0, or 1 with a mask_type.");
  require_option(param.calc_type != Self::DECODER || param.mask_type != Self::MASK_TYPE_SLIDING_WINDOW_COMPRESS,
                 "DECODER cannot have the mask_type {}. Use MASK_TYPE_SLIDING_WINDOW_NORM.", mask);
  require_option(!has_slopes(param) || param.calc_type >= Self::PA_ENCODER,
                 "the mask_type {} needs the calc_type PA_ENCODER or PREFIX_ENCODER.", mask);
  require_option(
      param.calc_type != Self::PREFIX_ENCODER ||
          (param.mask_type >= Self::MASK_TYPE_NORM_COMPRESS && param.mask_type <= Self::MASK_TYPE_ALIBI_COMPRESS_SQRT),
      "PREFIX_ENCODER cannot have the mask_type {}. Use NORM_COMPRESS, ALIBI_COMPRESS or ALIBI_COMPRESS_SQRT.", mask);
}

void check_modes(const Self& param) {
  const bool has_cache = param.calc_type < Self::PA_ENCODER;
  const bool bypasses = param.kvcache_cfg == Self::K_BYPASS_V_BYPASS;
  const bool has_logn = param.scale_type == Self::SCALE_TYPE_LOGN;
  require_option(param.quant_type != Self::TYPE_DEQUANT_FUSION,
                 "quant_type cannot be TYPE_DEQUANT_FUSION. PagedAttention has it.");
  require_option(!has_byte_inputs(param) || param.calc_type == Self::PA_ENCODER,
                 "that quant_type needs the calc_type PA_ENCODER.");
  if (has_byte_inputs(param)) half_type(param.out_data_type);
  require_at_most_one({{has_byte_inputs(param), "quant_type"}, {has_logn, "scale_type SCALE_TYPE_LOGN"}});
  require_option(param.mla_v_head_size == 0 || (param.mla_v_head_size > 0 && param.calc_type == Self::PA_ENCODER),
                 "mla_v_head_size must be 0, or above that with the calc_type PA_ENCODER.");
  require_option(param.clamp_type == Self::CLAMP_TYPE_UNDEFINED || param.clamp_min <= param.clamp_max,
                 "clamp_min lies above clamp_max.");
  require_option(has_cache || (!param.batch_run_status_enable && !bypasses),
                 "batch_run_status_enable and kvcache_cfg are for the calc_types UNDEFINED, ENCODER and DECODER.");
  require_option(param.input_layout == TYPE_BSND || bypasses || param.calc_type == Self::PA_ENCODER,
                 "input_layout TYPE_BNSD needs PA_ENCODER, or the kvcache_cfg K_BYPASS_V_BYPASS.");
  require_at_most_one({{param.calc_type == Self::PREFIX_ENCODER, "calc_type PREFIX_ENCODER"},
                       {has_logn, "scale_type SCALE_TYPE_LOGN"}});
}

}  // namespace

Definition define(const SelfAttentionParam& param) {
  static_cast<void>(Heads(param.head_num, param.kv_head_num));
  check_modes(param);
  check_masks(param);
  const std::string mask = input_if(
      param.mask_type != Self::MASK_TYPE_UNDEFINED && (param.calc_type != Self::DECODER || !param.window_size), "mask");
  const std::string slopes = input_if(has_slopes(param), "slopes");
  const std::string logn = input_if(param.scale_type == Self::SCALE_TYPE_LOGN, "logn");
  if (param.calc_type == Self::PREFIX_ENCODER)
    return {{"q", "k_cache", "v_cache", "block_tables", mask, "seq_len", "kv_seq_len", slopes}, 1, [=](Call& call) {
              return PrefixAttending(call, param).build();
            }};
  if (param.calc_type == Self::PA_ENCODER) {
    const auto for_bytes = [&](const char* name) { return input_if(has_byte_inputs(param), name); };
    return {{"q", "k", input_if(!param.mla_v_head_size, "v"), mask, "seq_len", slopes, for_bytes("qk_descale"),
             for_bytes("qk_offset"), for_bytes("v_descale"), for_bytes("v_offset"),
             input_if(param.quant_type == Self::TYPE_QUANT_QKV_OFFLINE, "p_scale"), logn},
            1,
            [=](Call& call) { return FreshAttending(call, param).build(); }};
  }
  const bool writes = param.kvcache_cfg == Self::K_CACHE_V_CACHE;
  return {{"q", input_if(writes, "k"), input_if(writes, "v"), "k_cache", "v_cache", mask, "token_offset", "seq_len",
           "layer_id", input_if(param.batch_run_status_enable, "batch_status"), logn},
          1,
          [=](Call& call) { return attend_over_cache(call, param); }};
}

}  // namespace planish::ops
