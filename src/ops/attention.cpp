#include "ops/attention.h"

#include <cstring>
#include <limits>

#include "ops/quantization.h"

namespace planish {
namespace {

Shape token_shape(const TensorType& type) {
  require(type.rank() >= 2, "the operands must start with [batch, length]");
  return {type.shape[0], type.shape[1]};
}

}  // namespace

TensorType Positions::infer(OperandTypes in) const { return {DType::i64, token_shape(*in[0])}; }

void Positions::evaluate(Views, Views out) const {
  for (int64_t i = 0, size = out[0].size(); i < size; ++i) out[0].as<int64_t>()[i] = i % out[0].columns();
}

TensorType Exceeds::infer(OperandTypes in) const { return {DType::boolean, token_shape(*in[0])}; }

Value* Exceeds::decompose(Graph& graph, const Values& in) const {
  const Term tokens{&graph, in[0]};
  const Term everywhere = tokens.apply(Positions{}) * 0;
  return (tokens.integer(limit) < everywhere + tokens.size(1)).value;
}

TensorType RopeTable::infer(OperandTypes in) const {
  require(in[0]->dtype == DType::i64 && in[0]->rank() == 2 && in[1]->rank() == 1,
          "it takes i64 positions [batch, length] and a vector of frequencies");
  return {DType::f32, {in[0]->shape[0], in[0]->shape[1], Dim(float_width(*in[1])) * 2}};
}

Value* RopeTable::decompose(Graph& graph, const Values& in) const {
  const Term positions{&graph, in[0]};
  const Term column = positions.apply(Cast{DType::f32}).reshape({positions.shape()[0], positions.shape()[1], 1});
  const Term angles = column * positions.with(in[1]);
  return (angles.call("Cos").apply(Concat{-1}, angles.call("Sin")) * scale).value;
}

TensorType Rope::infer(OperandTypes in) const {
  const int64_t turned = float_width(*in[1]);
  require(in[0]->rank() == 3 && in[1]->rank() == 3 && token_shape(*in[0]) == token_shape(*in[1]),
          "both operands must be [batch, length, width]");
  require(turned % 2 == 0 && (head_size == 0 || head_size >= turned) &&
              float_width(*in[0]) % std::max(head_size, turned) == 0,
          "the table's width must be even, and fit in a head");
  return {DType::f32, in[0]->shape};
}

Value* Rope::decompose(Graph& graph, const Values& in) const {
  const Term x{&graph, in[0]};
  const int64_t size = x.with(in[1]).width();
  const int64_t whole = std::max(head_size, size);
  const Term heads = x.reshape({x.shape()[0], x.shape()[1], x.width() / whole, whole});
  const Term table = x.with(in[1]).reshape({x.shape()[0], x.shape()[1], 1, size});
  const Term first = heads.columns(0, size / 2);
  const Term second = heads.columns(size / 2, size);
  const Term cos = table.columns(0, size / 2);
  const Term sin = table.columns(size / 2, size);
  Terms parts{first * cos - second * sin, second * cos + first * sin};
  if (whole > size) parts.push_back(heads.columns(size, whole));
  return concat(parts, -1).reshape(x.shape()).value;
}

int64_t AttentionSpec::checked_head_size(OperandTypes in) const {
  require(heads > 0 && kv_heads > 0 && heads % kv_heads == 0, "heads must be a multiple of kv_heads");
  require(window >= 0, "the window must not be negative");
  require(state == DType::f32 || state == DType::f16 || state == DType::i8, "the state must be f32, f16 or i8");
  require(in[0]->rank() == 3 && float_width(*in[0]) % heads == 0, "q must be [batch, length, heads * head size]");
  const int64_t head_size = float_width(*in[0]) / heads;
  for (const TensorType* type : {in[1], in[2]})
    require(type->dtype == DType::f32 && type->shape == with_width(*in[0], kv_heads * head_size).shape,
            "k and v must be f32 [batch, length, kv_heads * head size]");
  require(score_cap >= 0, "the cap must not be negative");
  if (const TensorType* bias = in.back())
    require(bias->shape == Shape{heads, float_width(*bias)}, "the distance bias must have a row for each head");
  return head_size;
}

Term AttentionSpec::rounded(Term heads_last) const {
  if (state != DType::i8) return heads_last.cast(state).cast(DType::f32);
  return heads_last.apply(Encode{{Encoding::Codes::integer, 8, {{DType::f32, 0}}}});
}

Term AttentionSpec::scores(Term products, Term distance, Term distance_bias) const {
  const Term plain = score_cap > 0 ? (products * (scale / score_cap)).call("Tanh") * score_cap : products * scale;
  if (!distance_bias.value) return plain;
  const Term column =
      distance.call("Max", distance.integer(0)).call("Min", distance.integer(distance_bias.width() - 1));
  return plain + distance_bias.take(1, column);
}

TensorType Attention::infer(OperandTypes in) const {
  checked_head_size(in);
  return {DType::f32, in[0]->shape};
}

Value* Attention::decompose(Graph& graph, const Values& in) const {
  const Term q{&graph, in[0]};
  const Dim batch = q.shape()[0];
  const Dim length = q.shape()[1];
  const auto by_head = [&](Term x, int64_t group) {
    return x.reshape({batch, length, kv_heads, group, q.width() / heads}).transpose({0, 2, 3, 1, 4});
  };
  const auto stored = [&](Value* x) { return rounded(by_head(q.with(x), 1)); };
  const Term places = q.size(1).reshape({}).count_up().reshape({length});
  const Term distance = places.reshape({length, 1}) - places;
  Term visible = q.integer(0) <= distance;
  if (window) visible = visible.call("And", distance < q.integer(window));

  const Term products = by_head(q, heads / kv_heads).apply(MatMul{}, stored(in[1]).transpose({0, 1, 2, 4, 3}));
  const Term all = scores(products.reshape({batch, heads, length, length}), distance, q.with(in[3]));
  const Term weights = visible.choose(all, q.scalar(-std::numeric_limits<float>::infinity())).apply(Softmax{});
  const Term mixed = weights.reshape(products.shape()).apply(MatMul{}, stored(in[2]));
  return mixed.transpose({0, 3, 1, 2, 4}).reshape(q.shape()).value;
}

TensorType PagedAttention::infer(OperandTypes in) const {
  const int64_t head_size = checked_head_size(in);
  const TensorType per_token{DType::i64, token_shape(*in[0])};
  require(*in[kPositions] == per_token && *in[kSequences] == per_token, "positions and sequences must be i64 by token");
  require(in[kBlockTable]->dtype == DType::i64 && in[kBlockTable]->rank() == 2,
          "the block table must be an i64 matrix");
  require(in[kPages]->rank() > 0 && *in[kPages] == pages_type(in[kPages]->shape[0], head_size), "the pages do not fit");
  return {DType::f32, in[0]->shape};
}

float PagedAttention::round_head(std::span<const float> head, int8_t* codes) {
  float peak = 0;
  bool is_finite = true;
  for (const float element : head) {
    peak = std::max(peak, std::abs(element));
    is_finite &= std::isfinite(element);
  }
  const float inverse = peak < Encode::kNegligible ? 0 : 127 / peak;
  for (const float element : head) *codes++ = static_cast<int8_t>(is_finite ? std::lrint(element * inverse) : 0);
  return is_finite ? peak / 127 : NAN;
}

void PagedAttention::evaluate(Views in, Views out) const {
  const int64_t size = in[0].columns() / heads;
  const int64_t* positions = in[kPositions].as<int64_t>();
  const auto slot = [&](int64_t token, int64_t position, int64_t head, int64_t part) {
    const int64_t* table =
        in[kBlockTable].as<int64_t>() + in[kSequences].as<int64_t>()[token] * in[kBlockTable].columns();
    const int64_t index = ((table[position / kPageTokens] * kv_heads + head) * 2 + part) * kPageTokens;
    const int64_t room = page_part_size(size, state) / kPageTokens;  // in i8, a head's scale follows its codes
    return in[kPages].as<std::byte>() + (index + position % kPageTokens) * room * size_of(state);
  };
  for (int64_t line = 0; line < in[0].rows() * kv_heads; ++line) {
    for (const int part : {0, 1}) {
      const std::span head(in[1 + part].as<float>() + line * size, size);
      std::byte* to = slot(line / kv_heads, positions[line / kv_heads], line % kv_heads, part);
      if (state == DType::i8) {
        const float step = round_head(head, reinterpret_cast<int8_t*>(to));
        std::memcpy(to + size, &step, sizeof step);
      } else {
        convert_elements(head.data(), DType::f32, to, state, size);
      }
    }
  }

  std::vector<double> row(size);
  for (int64_t line = 0; line < in[0].rows() * heads; ++line) {
    const int64_t token = line / heads;
    const int64_t first = first_visible(positions[token]);
    const auto load = [&](int64_t index, int part) {
      const std::byte* from = slot(token, first + index, line % heads / (heads / kv_heads), part);
      convert_elements(from, state, row.data(), DType::f64, size);
      float step = 1;
      if (state == DType::i8) std::memcpy(&step, from + size, sizeof step);
      for (double& element : row) element *= step;
    };
    std::vector<double> scores(positions[token] + 1 - first);
    for (int64_t j = 0; j < std::ssize(scores); ++j) {
      load(j, 0);
      for (int64_t i = 0; i < size; ++i) scores[j] += scale * row[i] * in[0].as<float>()[line * size + i];
      if (score_cap > 0) scores[j] = score_cap * std::tanh(scores[j] / score_cap);
      if (const TensorView& bias = in[kDistanceBias]; bias.data)
        scores[j] += bias.as<float>()[line % heads * bias.columns() +
                                      std::min(positions[token] - first - j, bias.columns() - 1)];
    }
    const double peak = std::ranges::max(scores);
    double total = 0;
    for (double& score : scores) total += score = std::exp(score - peak);
    std::vector<double> mixed(size);
    for (int64_t j = 0; j < std::ssize(scores); ++j) {
      load(j, 1);
      for (int64_t i = 0; i < size; ++i) mixed[i] += scores[j] / total * row[i];
    }
    convert_elements(mixed.data(), DType::f64, out[0].as<float>() + line * size, DType::f32, size);
  }
}

}  // namespace planish
