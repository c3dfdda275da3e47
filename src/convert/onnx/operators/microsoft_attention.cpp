// ONNX Runtime's attention operators, with the meaning that its CPU kernels give them.

#include "convert/onnx/operators/attention.h"
#include "convert/onnx/operators/quantization.h"

namespace planish::onnx {
namespace {

void require_default(Call& n, const char* name, int64_t usual = 0) {
  if (n.integer(name, usual) != usual) fail("planish lacks {}={}", name, n.integer(name));
}

Term scaled_scores(Call& n, Term q, Term k) {
  const Term products = q.apply(MatMul{}, k.move_axis(3, 2));
  const double scale = n.number("scale", 0);
  return scale != 0 ? products * scale : products / q.size(3).cast(q.dtype()).call("Sqrt");
}

// For [batch, heads, queries, keys].
Term is_unmasked(Term mask, Term scores) {
  require(mask.rank() >= 1 && mask.rank() <= 3, "planish lacks masks of 4 axes");
  if (mask.rank() > 1) return (mask.integer(0) < mask).unsqueeze(mask.rank() == 2 ? Index{1, 2} : Index{1});
  // The end of each sequence, and then perhaps the start of each. A longer list makes the padding negative, and fails.
  const Term padding = mask.integer(0).expand(scores.size(0) * 2 - mask.size(0));
  const Term bounds = concat({mask, padding}, 0).reshape_to({2, scores.size(0), 1, 1, 1});
  const Term keys = scores.size(3).count_up();
  return (keys < bounds.take(0, mask.integer(0))).call("And", bounds.take(0, mask.integer(1)) <= keys);
}

Term attended(Call& n, Term q, Term k, Term v, Term past_length, size_t mask, Value* bias) {
  Term scores = scaled_scores(n, q, k);
  const Term filter = q.scalar(n.number("mask_filter_value", -10000));
  if (n.has(mask)) scores = scores + is_unmasked(n.indices(mask), scores).choose(q.scalar(0), filter);
  if (bias) scores = scores + q.with(bias);
  if (n.integer("unidirectional", 0)) {
    // The last query sees every key, however many were added.
    const Term places = q.size(2).count_up();
    const Term queries = (places + 1 < q.size(2)).choose(places + past_length, k.size(2)).unsqueeze({1});
    scores = (k.size(2).count_up() <= queries).choose(scores, q.scalar(range_of(DType::f32).first));
  }
  return join_heads(scores.apply(Softmax{}).apply(MatMul{}, v));
}

Results joined_attention(Call& n, Term qkv, size_t mask, size_t past, Value* bias) {
  require_default(n, "do_rotary");
  require_default(n, "past_present_share_buffer");
  n.ignore({"rotary_embedding_dim"});
  require(qkv.rank() == 3 && qkv.shape()[2].known(), "planish needs weights of a fixed shape");
  const Index widths = n.integers("qkv_hidden_sizes", Index(3, qkv.width() / 3));
  require(widths.size() == 3 && std::ranges::min(widths) > 0 && std::ranges::max(widths) < qkv.width() &&
              widths[0] + widths[1] + widths[2] == qkv.width(),
          "qkv_hidden_sizes does not fit the weights");
  Terms parts;
  for (int64_t start = 0; const int64_t width : widths) {
    const Term part = split_heads(qkv.columns(start, start + width), n.integer("num_heads"));
    const bool has_past = n.has(past) && !parts.empty();
    parts.push_back(has_past ? concat({n[past].take(0, qkv.integer(std::ssize(parts) - 1)), part}, 2) : part);
    start += width;
  }
  return {attended(n, parts[0], parts[1], parts[2], parts[1].size(2) - parts[0].size(2), mask, bias),
          n.wants(1) ? concat({parts[1].unsqueeze({0}), parts[2].unsqueeze({0})}, 0) : Term{}};
}

Results translate_joined_attention(Call& n) {
  n.lacks_inputs_from(6);
  return joined_attention(n, matrix_product(n[0], n[1], n.optional(2)), 3, 4, n.optional(5));
}

Results translate_quantized_attention(Call& n) {
  n.lacks_inputs_from(9);
  const Term sums = matrix_product(centred_codes(n, n[0], 6, -2), centred_codes(n, n[1], 7, -1));
  return joined_attention(n, sums * (n[3] * n[4]) + n[2], 5, 8, nullptr);
}

Results translate_multi_head_attention(Call& n) {
  n.lacks_inputs_from(8);
  require(n[0].rank() == 3 && n.has(1) && n.has(2), "planish lacks packed queries, keys and values");
  Terms parts;
  for (Term start = n.builder.integers({0}); parts.size() < 3;) {
    Term x = n[parts.size()];
    require(x.rank() == 3 || x.rank() == 4, "the keys and values must have 3 or 4 axes");
    if (x.rank() == 3) {
      if (n.has(3)) x = x + n[3].slice(0, start, start + x.size(2));
      start = start + x.size(2);
      x = split_heads(x, n.integer("num_heads"));
    }
    const size_t past = 5 + parts.size();
    parts.push_back(!parts.empty() && n.has(past) ? concat({n[past], x}, 2) : x);
  }
  const Term past_length = n.has(6) ? n[6].size(2) : n.builder.integer(0);
  return {attended(n, parts[0], parts[1], parts[2], past_length, 4, n.optional(5)), parts[1], parts[2]};
}

// Each sequence's own part of the past, then what is added, then zeros.
Term cache_after(Term past, Term added, Term past_lengths, Term capacity) {
  const Term zeros = added.scalar(0).expand(added.list({added.size(0), added.size(1), 1, added.size(3)}));
  const Term all = concat({past, added, zeros}, 2);
  const Term slots = capacity.count_up();
  const Term sources =
      (slots < past_lengths).choose(slots, (slots - past_lengths + past.size(2)).call("Min", all.size(2) - 1));
  const Term rows = all.move_axis(2, 1).reshape_to({all.size(0) * all.size(2), all.size(1), all.size(3)});
  return rows.take(0, sources + (all.size(0).count_up() * all.size(2)).unsqueeze({1})).move_axis(1, 2);
}

Results translate_grouped_attention(Call& n) {
  n.lacks_inputs_from(11);
  require(!n.has(9), "planish lacks the input position_ids");
  for (const char* name : {"sliding_window_cache", "qk_output"}) require_default(n, name);
  require_default(n, "causal", 1);
  require(n.integer("smooth_softmax", 0) <= 0, "planish lacks smooth_softmax");
  for (const char* name : {"k_quant_type", "v_quant_type"}) n.choice(name, {"NONE"});
  n.ignore({"qk_norm_epsilon", "rotary_interleaved"});
  const int64_t heads = n.integer("num_heads");
  const int64_t kv_heads = n.integer("kv_num_heads");
  require(kv_heads > 0 && heads >= kv_heads && heads <= INT32_MAX && heads % kv_heads == 0,
          "num_heads must be a multiple of kv_num_heads");
  const auto part = [&](size_t input, int64_t first, int64_t count) {
    return n.has(1) ? split_heads(n[input], count)
                    : split_heads(n[0], heads + 2 * kv_heads).slice(1, first, first + count);
  };
  Term q = part(0, 0, heads);
  Term k = part(1, heads, kv_heads);
  Term v = part(2, heads + kv_heads, kv_heads);

  // In a first prompt, a shorter sequence is padded on the right.
  const Term lengths = n.indices(5).reshape_to({q.size(0), 1}) + 1;
  const Term past_lengths = (lengths - q.size(2)).call("Max", q.integer(0));
  const Term positions = past_lengths + q.size(2).count_up();
  if (n.integer("do_rotary", 0))
    for (Term* x : {&q, &k})
      *x = rotated(*x, n[7].take(0, positions), n[8].take(0, positions), n.integer("rotary_interleaved", 0) != 0);
  for (size_t input = 3; Term * x : {&k, &v}) {
    const Term past = n.has(input) ? n[input] : x->slice(2, 0, 0);
    *x = cache_after(past, *x, past_lengths, n.indices(6).reshape_to({1}).call("Max", past.size(2)));
    ++input;
  }

  const Term total = n.indices(6).reshape_to({1});
  const auto in_use = [&](Term x) { return repeated_heads(x.slice(2, 0, total), q.integers({heads})); };
  Term scores = scaled_scores(n, q, in_use(k));
  if (const double cap = n.number("softcap", 0); cap > 0) scores = (scores / cap).call("Tanh") * cap;
  if (n.has(10)) scores = scores + n[10];
  const Term keys = total.count_up();
  const Term distances = positions.unsqueeze({1, 3}) - keys;
  Term is_visible = (q.integer(0) <= distances).call("And", keys < lengths.unsqueeze({1, 2}));
  if (const int64_t window = n.integer("local_window_size", -1); window >= 0)
    is_visible = is_visible.call("And", distances < q.integer(window));
  const Term weights = is_visible.choose(scores, q.scalar(range_of(DType::f32).first)).apply(Softmax{});
  return {join_heads(weights.apply(MatMul{}, in_use(v))), k, v};
}

Results translate_microsoft_rotary(Call& n) {
  n.lacks_inputs_from(4);
  require_default(n, "is_packed_batching");
  require(n.number("scale", 1) == 1, "planish lacks a scale");
  require(n[2].rank() == 2 && n[2].shape()[1].known() > 0, "planish needs tables of a fixed width");
  const int64_t width = n.integer("rotary_embedding_dim", 0);
  const int64_t heads = n.integer("num_heads", 0);
  const bool is_packed = n[0].rank() == 3;
  const int64_t size = 2 * n[2].width();
  const Term x =
      !is_packed ? n[0]
      : width    ? split_heads(n[0], heads)
              : n[0].reshape_to({n[0].size(0), n[0].size(1), n[0].size(2) / n[0].integer(size), size}).move_axis(2, 1);
  const Term positions =
      n[1].rank() == 2 ? n.indices(1) : (n.indices(1).reshape_to({}) + x.size(2).count_up()).unsqueeze({0});
  const auto table = [&](size_t input) { return n[input].take(0, positions).columns(0, (width ? width : size) / 2); };
  const Term y = rotated(x, table(2), table(3), n.integer("interleaved", 0) != 0);
  return is_packed ? join_heads(y) : y;
}

}  // namespace

std::vector<Translator> microsoft_attention_translators() {
  constexpr auto kInF32 = Translator::in_f32;
  return {{"Attention", translate_joined_attention, kInF32},
          {"QAttention", translate_quantized_attention},
          {"MultiHeadAttention", translate_multi_head_attention, kInF32},
          {"GroupQueryAttention", translate_grouped_attention, kInF32},
          {"RotaryEmbedding", translate_microsoft_rotary, kInF32}};
}

}  // namespace planish::onnx
