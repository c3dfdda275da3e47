#include "convert/onnx/operators/attention.h"

#include "ops/control_flow.h"

namespace planish::onnx {
namespace {

Term with_masks(Call& n, Term scores) {
  const Term hidden = scores.scalar(-INFINITY);
  if (n.has(3)) {
    const Term mask =
        n[3].dtype() == DType::boolean ? n[3].choose(scores.scalar(0), hidden) : n[3].cast(scores.dtype());
    require(mask.rank() > 0 && mask.rank() <= 4, "the mask must have 1 to 4 axes");
    const Term amounts = mask.list({mask.integers(Index(2 * mask.rank() - 1)), scores.size(3) - mask.size(-1)});
    scores = scores + mask.apply(Pad{}, amounts, hidden);
  }
  const Term keys = scores.size(3).count_up();
  Term queries = scores.size(2).count_up().unsqueeze({1});
  if (n.has(4)) queries = queries + n[4].size(2);
  if (n.has(6)) {
    const Term lengths = along_axis(n.indices(6), 0, 4);
    queries = queries + lengths - scores.size(2);
    scores = (keys < lengths).choose(scores, hidden);
  }
  const int64_t left = n.integer("left_window_size", -1);
  const int64_t right = n.integer("right_window_size", -1);
  if (n.integer("is_causal", 0)) scores = (keys <= queries).choose(scores, hidden);
  if (left >= 0) scores = (queries - keys <= keys.integer(left)).choose(scores, hidden);
  return right >= 0 ? (keys - queries <= keys.integer(right)).choose(scores, hidden) : scores;
}

Results translate_attention(Call& n) {
  n.ignore({"softmax_precision", "q_num_heads", "kv_num_heads"});
  const bool is_packed = n[0].rank() == 3;
  for (const size_t input : {0, 1, 2})
    require(n[input].rank() == (is_packed ? 3 : 4), "the queries, keys and values must all have 3 axes, or all 4");
  const Term q = is_packed ? split_heads(n[0], n.integer("q_num_heads")) : n[0];
  const auto with_past = [&](size_t input, size_t past) {
    const Term x = is_packed ? split_heads(n[input], n.integer("kv_num_heads")) : n[input];
    return n.has(past) ? concat({n[past], x}, 2) : x;
  };
  const Term k = with_past(1, 4);
  const Term v = with_past(2, 5);
  const auto repeated = [&](Term x) { return x.shape()[1] == q.shape()[1] ? x : repeated_heads(x, q.size(1)); };

  const Term products = q.apply(MatMul{}, repeated(k).move_axis(3, 2));
  Terms stages{n.sets("scale") ? products * n.number("scale", 1) : products / q.size(3).cast(q.dtype()).call("Sqrt")};
  const double cap = n.number("softcap", 0);
  stages.push_back(cap > 0 ? (stages[0] / cap).call("Tanh") * cap : stages[0]);
  stages.push_back(with_masks(n, stages[1]));
  const Term sees_nothing = stages[2].reduce("Max", {3}).call("Equal", q.scalar(-INFINITY));
  stages.push_back(sees_nothing.choose(q.scalar(0), stages[2].apply(Softmax{})));
  const Term y = stages[3].apply(MatMul{}, repeated(v).cast(q.dtype()));
  return {is_packed ? join_heads(y) : y, k, v, stages[checked_axis(n.integer("qk_matmul_output_mode", 0), 4)]};
}

Results translate_linear_attention(Call& n) {
  n.ignore({"chunk_size"});
  const size_t rule = n.choice("update_rule", {"gated_delta", "delta", "gated", "linear"});
  require(n.has(4) == (rule % 2 == 0) && n.has(5) == (rule < 2), "the inputs do not fit the update rule");
  const int64_t key_heads = n.integer("kv_num_heads");
  const int64_t state_heads = n.integer("v_num_heads", 0) ? n.integer("v_num_heads") : key_heads;
  const auto by_head = [&](size_t input, int64_t heads) { return split_heads(n[input].cast(DType::f32), heads); };
  const Term output_heads = n.builder.integers({std::max(state_heads, n.integer("q_num_heads"))});
  const Term q = repeated_heads(by_head(0, n.integer("q_num_heads")), output_heads);
  const Term k = repeated_heads(by_head(1, key_heads), q.integers({state_heads}));
  const Term v = by_head(2, state_heads);
  const Term decay = n.has(4) ? by_head(4, state_heads).call("Exp") : Term{};
  const Term rate = n.has(5) ? n[5].cast(DType::f32).move_axis(2, 1).unsqueeze({3}) : Term{};
  const Term first =
      n.has(3) ? n[3].cast(DType::f32) : q.scalar(0).expand(q.list({q.size(0), state_heads, k.size(3), v.size(3)}));

  const Values results = add_loop(*q.graph, q.size(2).value, nullptr, {first.value}, [&](Body& body, const Values& in) {
    const Term time{&body.graph(), in[Loop::kCount]};
    const auto row_of = [&](Term x) { return time.with(body.capture(x.value)).take(2, time).unsqueeze({2}); };
    Term state = time.with(in[Loop::kFirstCarried]);
    if (decay.value) state = state * row_of(decay).move_axis(2, 3);
    const Term update = rate.value ? row_of(rate) * (row_of(v) - row_of(k).apply(MatMul{}, state)) : row_of(v);
    state = state + row_of(k).move_axis(2, 3) * update;
    const Term y = row_of(q).apply(MatMul{}, repeated_heads(state, row_of(q).size(1))).squeeze({2});
    return n.wants(2) ? Values{in[Loop::kCondition], state.value, y.value, state.value}
                      : Values{in[Loop::kCondition], state.value, y.value};
  });
  const Term y = join_heads(q.with(results[1]).move_axis(0, 2));
  const double scale = n.number("scale", 0);
  const DType state_type = n[n.has(3) ? 3 : 0].dtype();
  return {(scale != 0 ? y * scale : y / k.size(3).cast(DType::f32).call("Sqrt")).cast(n[0].dtype()),
          q.with(results[0]).cast(state_type),
          n.wants(2) ? q.with(results[2]).move_axis(0, 1).cast(state_type) : Term{}};
}

Results translate_rotary_embedding(Call& n) {
  n.ignore({"num_heads"});
  const bool is_packed = n[0].rank() == 3;
  const Term x = is_packed ? split_heads(n[0], n.integer("num_heads")) : n[0];
  const Term width = n.integer("rotary_embedding_dim", 0) ? x.integers({n.integer("rotary_embedding_dim")}) : x.size(3);
  const auto table = [&](size_t input) {
    return (n.has(3) ? n[input].take(0, n.indices(3)) : n[input]).slice(-1, 0, width / 2);
  };
  const Term y = rotated(x, table(1), table(2), n.integer("interleaved", 0) != 0);
  return is_packed ? join_heads(y) : y;
}

}  // namespace

Term split_heads(Term x, int64_t heads) {
  return x.reshape_to({x.size(0), x.size(1), heads, x.size(2) / x.integer(heads)}).move_axis(2, 1);
}

Term join_heads(Term x) { return x.move_axis(1, 2).reshape_to({x.size(0), x.size(2), x.size(1) * x.size(3)}); }

Term repeated_heads(Term x, Term heads) { return x.take(1, heads.count_up() / (heads / x.size(1))); }

Term rotated(Term x, Term cos, Term sin, bool alternates) {
  require(x.rank() == 4, "what is rotated must have 3 or 4 axes");
  require(cos.rank() == 3 && sin.rank() == 3, "the tables must give a row for each position of each sequence");
  const Term width = cos.size(-1) * 2;
  const Term first = alternates ? x.slice(3, 0, width, 2) : x.slice(3, 0, width / 2);
  const Term second = alternates ? x.slice(3, 1, width, 2) : x.slice(3, width / 2, width);
  cos = cos.unsqueeze({1});
  sin = sin.unsqueeze({1});
  const int64_t pair_axis = alternates ? 4 : 3;
  const Term turned =
      concat({(first * cos - second * sin).unsqueeze({pair_axis}), (first * sin + second * cos).unsqueeze({pair_axis})},
             pair_axis);
  return concat({turned.reshape_to({x.sizes().slice(0, 0, 3), width}), x.slice(3, width, INT64_MAX)}, 3);
}

std::vector<Translator> attention_translators() {
  return {{"Attention", translate_attention, Translator::in_f32},
          {"LinearAttention", translate_linear_attention},
          {"RotaryEmbedding", translate_rotary_embedding, Translator::in_f32}};
}

}  // namespace planish::onnx
