// SelfAttention over a cache in which each sequence has its own rows.

#include "operations/operators/self_attending.h"

namespace planish::ops {
namespace {

class CachedAttending : SelfAttending {
 public:
  CachedAttending(const Call& call, const Self& param)
      : SelfAttending(call, param), sequences_(sequences_in(call["seq_len"])) {}

  Operands build() {
    const Operand q = is_by_head_first_ ? queries(sequences_) : new_tokens(q_, heads_.queries);
    const Operand k_cache = cache("k_cache");
    const Operand v_cache = cache("v_cache");
    const int64_t size = q.length(2);
    const int64_t heads_in_row = is_by_head_first_ ? 1 : heads_.keys;
    if (k_cache.length(-1) != heads_in_row * size)
      k_cache.refuse(fmt::format("hold {} heads of {}, as 'q' has", heads_.keys, size));
    if (!std::equal(k_cache.shape().begin(), k_cache.shape().end() - 1, v_cache.shape().begin()) ||
        v_cache.length(-1) % heads_in_row)
      v_cache.refuse("have the tokens and heads of 'k_cache'");
    const int64_t value_size = v_cache.length(-1) / heads_in_row;
    const Planner planner = make_planner(q, k_cache);
    const Terms tables = plan(q.length(0), sequences_, 3 * sequences_, {{planner.writes ? q.length(0) : 0}}, planner);
    if (is_by_head_first_) std::tie(attending_.op.key_step, attending_.op.head_step) = std::pair{1, planner.capacity};
    if (!planner.writes) {
      attending_.set_rows(k_cache, v_cache, size, value_size);
      return attend(q, tables);
    }

    const Operand k = new_tokens(call_["k"].typed({q.dtype()}), heads_.keys).shaped({q.length(0), heads_.keys, size});
    const Operand v =
        new_tokens(call_["v"].typed({q.dtype()}), heads_.keys).shaped({q.length(0), heads_.keys, value_size});
    const auto write = [&] {
      for (const auto& [target, rows] : {std::pair{&k_cache, &k}, {&v_cache, &v}})
        call_.write_rows(*target, rows->viewed({q.length(0), target->length(-1)}).stored(), tables[3]);
    };
    // In a ring, new tokens replace keys that the first of them still see.
    if (!planner.ring) write();
    attending_.set_rows(k_cache, v_cache, size, value_size);
    if (planner.ring) attending_.set_rows(k, v, size, value_size, true);
    Operands result = attend(q, tables);
    if (planner.ring) write();
    return result;
  }

 private:
  struct Planner {
    HostLists::List ends, lengths, layer, statuses;
    int64_t sequences, tokens, kv_heads, layers, cached_sequences, capacity;
    /// Each sequence has so many rows of q; 0 if they are packed.
    int64_t room;
    /// The tokens that the cache keeps; 0 for all.
    int64_t ring;
    bool decodes, writes;
    Finisher finish;
    /// In rows.
    int64_t token_step;

    void operator()(const HostLists::Reader& read, Views out) const {
      SpanWriter spans(out);
      std::fill_n(out[3].as<int64_t>(), out[3].size(), -1);
      const int64_t first_sequence = layer ? read(layer, 0, 0, layers - 1) * cached_sequences : 0;
      int64_t query = 0;
      for (int64_t sequence = 0; sequence < sequences; ++sequence) {
        const bool runs = !statuses || read(statuses, sequence, INT32_MIN, INT32_MAX) != 0;
        const int64_t end = runs ? read(ends, sequence, 0, ring ? INT32_MAX : capacity) : 0;
        const bool has_lost_keys = ring && !writes && end > ring;
        const int64_t most = std::min({end, room ? room : tokens - query, decodes || has_lost_keys ? 1 : tokens});
        const int64_t count = end ? read(lengths, sequence, decodes, most) : 0;
        if (count > 0)
          finish(add_span(spans, (first_sequence + sequence) * capacity, query, count, end, out[3].as<int64_t>()),
                 sequence, out);
        query += room ? room : count;
      }
      require_total(read.label(lengths), query, tokens, "q");
    }

    QuerySpan& add_span(SpanWriter& spans, int64_t first_slot, int64_t query, int64_t count, int64_t end,
                        int64_t* places) const {
      const int64_t start = end - count;
      for (int64_t token = ring ? std::max(start, end - ring) : start; writes && token < end; ++token)
        places[query + token - start] = first_slot + (ring ? token % ring : token);
      QuerySpan& span = spans.start(query, count);
      if (!ring) {
        spans.add_keys(first_slot * kv_heads, end);
        return span;
      }
      const int64_t kept_end = writes ? start : end;
      for (int64_t token = std::max<int64_t>(kept_end - ring, 0), run = 0; token < kept_end; token += run) {
        run = std::min(kept_end - token, ring - token % ring);
        spans.add_keys(first_slot * kv_heads + token % ring * token_step, run);
      }
      if (writes) spans.add_keys((layers * cached_sequences * capacity + query) * kv_heads, count);
      return span;
    }
  };

  Operand new_tokens(const Operand& x, int64_t heads) const {
    if (x.shaped_as_any({{kAny, kAny}, {kAny, kAny, heads, kAny}}).rank() == 2) return by_head(x, heads);
    return by_head(x.viewed({x.length(0) * x.length(1), heads, x.length(3)}), heads);
  }

  /// With an axis of layers.
  Operand cache(const char* name) const {
    Index shape = is_by_head_first_ ? Index{kAny, heads_.keys, kAny, kAny} : Index{kAny, kAny, kAny};
    if (!param_.batch_run_status_enable) shape.insert(shape.begin(), kAny);
    const Operand given = call_[name].typed({q_.dtype()}).shaped(shape);
    shape = given.shape();
    if (param_.batch_run_status_enable) shape.insert(shape.begin(), 1);
    if (shape[1] < sequences_ || given.size() == 0) given.refuse(fmt::format("have room for {} sequences", sequences_));
    return given.viewed(shape);
  }

  Planner make_planner(const Operand& q, const Operand& k_cache) {
    const bool decodes = param_.calc_type == Self::DECODER;
    const int64_t ring = param_.cache_type == Self::CACHE_TYPE_SWA ? param_.window_size : 0;
    if (k_cache.length(-2) < ring)
      k_cache.refuse(fmt::format("have a row for each token of the window, which is {}", ring));
    if (decodes && q.length(0) != sequences_)
      q_.refuse(fmt::format("have one token for each of {} sequences", sequences_));
    const bool is_padded = q_.rank() == 4 && q_.length(0) == sequences_ && sequences_ > 0;
    call_["layer_id"].typed({DType::i32}).shaped({1});
    return {lists_.add("token_offset", {sequences_}),
            lists_.add("seq_len", {sequences_}),
            param_.batch_run_status_enable ? HostLists::List() : lists_.add("layer_id", {1}),
            lists_.add("batch_status", {sequences_}),
            sequences_,
            q.length(0),
            heads_.keys,
            k_cache.length(0),
            k_cache.length(1),
            k_cache.length(-2),
            decodes     ? 1
            : is_padded ? q.length(0) / sequences_
                        : 0,
            ring,
            decodes,
            call_.has("k"),
            finisher(sequences_),
            is_by_head_first_ ? 1 : heads_.keys};
  }

  int64_t sequences_;
};

}  // namespace

Operands attend_over_cache(const Call& call, const Self& param) { return CachedAttending(call, param).build(); }

}  // namespace planish::ops
