#include "operations/operators/bytes.h"
#include "operations/operators/lengths.h"

namespace planish::ops {
namespace {

using Caching = ReshapeAndCacheParam;

/// Gives a place for each head of each token, and one for the mean of each head of each sequence, by head. The last two
/// results say from which token to which each such mean runs.
struct HistoryPlanner {
  HostLists::List slots, windows, lengths, starts;
  int64_t sequences, tokens, heads, room;

  void operator()(const HostLists::Reader& read, Views out) const {
    for (const TensorView& result : out) std::fill_n(result.as<int64_t>(), result.size(), -1);
    int64_t first = 0;
    for (int64_t sequence = 0; sequence < sequences; ++sequence) {
      const int64_t length = read(lengths, sequence, 0, tokens - first);
      for (int64_t head = 0; head < heads; ++head) place(read, out, sequence, head, first, length);
      first += length;
    }
    require_total(read.label(lengths), first, tokens, "k");
  }

  void place(const HostLists::Reader& read, Views out, int64_t sequence, int64_t head, int64_t first,
             int64_t length) const {
    const int64_t history = sequence * heads + head;
    const int64_t start = starts ? read(starts, history, -1, length) : 0;
    const int64_t window = read(windows, history, 0, starts && start >= 0 ? length - start : INT32_MAX);
    // The tokens from `start` to `end` are dropped, or merged.
    const int64_t end = !starts ? std::max<int64_t>(length - window, 0) : start < 0 ? start : start + window;
    const bool merges = starts && end > start;
    int64_t slot = read(slots, history, INT32_MIN, room - (length - (end - start) + merges));
    if (slot < 0) return;
    for (int64_t token = 0; token < length; ++token) {
      if (merges && token == start) out[1].as<int64_t>()[head * sequences + sequence] = slot++;
      if (token < start || token >= end) out[0].as<int64_t>()[(first + token) * heads + head] = slot++;
    }
    out[2].as<int64_t>()[head * sequences + sequence] = first + start;
    out[3].as<int64_t>()[head * sequences + sequence] = first + end;
  }
};

Terms places_of_histories(const Call& call, int64_t tokens, int64_t heads, int64_t room) {
  const int64_t sequences = sequences_in(call["seq_len"]);
  const Index each{sequences * heads};
  HostLists lists(call);
  const HistoryPlanner planner{lists.add("slots", each),
                               lists.add("wins", each),
                               lists.add("seq_len", {sequences}),
                               lists.add("offset_index", each),
                               sequences,
                               tokens,
                               heads,
                               room};
  return lists.plan({{tokens * heads}, each, {heads, sequences, 1}, {heads, sequences, 1}}, planner);
}

Terms places_of_tokens(const Call& call, int64_t tokens, int64_t room) {
  HostLists lists(call);
  const HostLists::List slots = lists.add("slots", {tokens});
  return lists.plan({{tokens}}, [=](const HostLists::Reader& read, Views out) {
    for (int64_t token = 0; token < tokens; ++token)
      out[0].as<int64_t>()[token] = read(slots, token, INT32_MIN, room - 1);
  });
}

/// [heads * sequences, size]
Term means_of(const Operand& x, Term starts, Term ends) {
  const Term tokens = starts.integer(x.length(0)).count_up();
  const Term members = (starts <= tokens).call("And", tokens < ends).cast(DType::f32);
  const Term means = members.apply(MatMul{}, x.floats().transpose({1, 0, 2})) / (ends - starts).cast(DType::f32);
  const Term rows = Operand(means).viewed({kAny, x.length(2)}).held();
  return x.dtype() == DType::i8 ? to_int8(rows) : rows.cast(x.dtype());
}

Operands cache_tokens(const Call& call, Caching::CompressType compression) {
  const Operand k = call["k"].typed({DType::f32, DType::f16, DType::bf16, DType::i8}).shaped({kAny, kAny, kAny});
  const int64_t tokens = k.length(0);
  const int64_t heads = k.length(1);
  const bool is_by_head = compression != Caching::COMPRESS_TYPE_UNDEFINED;
  const Operand k_cache = call["k_cache"].shaped({kAny, kAny, is_by_head ? 1 : heads, k.length(2)});
  const int64_t room = k_cache.length(0) * k_cache.length(1);
  const Terms places =
      is_by_head ? places_of_histories(call, tokens, heads, room) : places_of_tokens(call, tokens, room);
  Operands caches;
  for (const auto& [name, cache_name] : {std::pair{"k", "k_cache"}, {"v", "v_cache"}}) {
    if (!call.has(name)) continue;
    const Operand x = call[name].typed({k.dtype()}).shaped({tokens, heads, kAny});
    const Operand cache = call[cache_name]
                              .typed({k.dtype()})
                              .shaped({k_cache.length(0), k_cache.length(1), k_cache.length(2), x.length(2)});
    if (cache.size() == 0) cache.refuse("have room for a token");
    call.write_rows(cache, x.viewed({kAny, cache.length(2) * x.length(2)}).stored(), places[0]);
    if (call.has("offset_index")) call.write_rows(cache, means_of(x, places[2], places[3]), places[1]);
    caches.push_back(cache);
  }
  return caches;
}

}  // namespace

Definition define(const ReshapeAndCacheParam& param) {
  const bool has_values = param.kv_cache_cfg == Caching::K_CACHE_V_CACHE;
  const bool compresses = param.compress_type != Caching::COMPRESS_TYPE_UNDEFINED;
  return {{"k", input_if(has_values, "v"), "k_cache", input_if(has_values, "v_cache"), "slots",
           input_if(compresses, "wins"), input_if(compresses, "seq_len"),
           input_if(param.compress_type == Caching::COMPRESS_TYPE_KVHEAD_ROPE, "offset_index")},
          has_values ? 2U : 1U,
          [=](Call& call) { return cache_tokens(call, param.compress_type); }};
}

}  // namespace planish::ops
