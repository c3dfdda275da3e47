#include "ops/ragged_attention.h"

#include <cmath>

#include "ops/checks.h"

namespace planish {
namespace {

double number_at(const void* data, DType dtype, int64_t index) {
  double number = 0;
  convert_elements(static_cast<const std::byte*>(data) + index * size_of(dtype), dtype, &number, DType::f64, 1);
  return number;
}

/// One head of one query.
struct RaggedQuery {
  const RaggedAttention& op;
  Views in;
  const QuerySpan& span;
  int64_t index;
  int64_t head;

  int64_t position() const { return span.position + index; }
  int64_t line() const { return (span.first_query + index) * in[0].shape[1] + head; }
  int64_t row_of(int64_t key) const {
    const KeyRun& run =
        last_starting_by(key, in[RaggedAttention::kRuns].as<KeyRun>() + span.first_run, span.runs, &KeyRun::key);
    return run.row + (key - run.key) * op.key_step + head / (in[0].shape[1] / op.kv_heads) * op.head_step;
  }
  double element(int part, int64_t key, int64_t column) const {
    return number_at(RaggedAttention::row_of(in, part, row_of(key)), in[RaggedAttention::kKeys + part].dtype, column);
  }

  double score(int64_t key) const {
    const float* biases = in[RaggedAttention::kKeyBiases].as<float>();
    double sum = biases ? biases[row_of(key)] : 0;
    for (int64_t i = 0; i < in[0].columns(); ++i)
      sum += in[0].as<float>()[line() * in[0].columns() + i] * element(0, key, i);
    sum = std::clamp<double>(sum * op.scale, op.lowest_score, op.highest_score);
    if (const float* slopes = in[RaggedAttention::kSlopes].as<float>()) {
      const auto distance = static_cast<double>(op.slope == RaggedSettings::kByKey ? key : position() - key);
      sum += slopes[head] * (op.slope == RaggedSettings::kByRootOfDistance ? std::sqrt(distance) : distance);
    }
    const TensorView& mask = in[RaggedAttention::kMask];
    if (!mask.data) return sum;
    const double entry =
        number_at(mask.data, mask.dtype, span.mask + head * op.mask_head_step + index * op.mask_query_step + key);
    return !op.mask_hides ? sum + entry : entry != 0 ? -INFINITY : sum;
  }

  void attend(float* result) const {
    const int64_t first = op.first_key(position());
    std::vector<double> scores;
    double peak = -std::numeric_limits<double>::max();
    for (int64_t key = first; key < op.end_key(position(), span.keys); ++key)
      peak = std::max(peak, scores.emplace_back(score(key)));
    double total = 0;
    for (double& weight : scores) {
      total += weight = std::exp(weight - peak);
      if (const float* steps = in[RaggedAttention::kWeightSteps].as<float>())
        weight = std::min(std::nearbyint(weight / steps[head]), 127.0) * steps[head];
    }
    for (int64_t column = 0; total != 0 && column < op.value_size; ++column) {
      double sum = 0;
      for (int64_t key = first; const double weight : scores) sum += weight * element(1, key++, column);
      result[column] = static_cast<float>(sum / total);
    }
  }
};

}  // namespace

TensorType RaggedAttention::infer(OperandTypes in) const {
  const Shape& queries = in[kQueries]->shape;
  require(in[kQueries]->dtype == DType::f32 && queries.size() == 3 && kv_heads > 0 &&
              queries[1].known().value_or(0) > 0 && *queries[1].known() % kv_heads == 0,
          "the queries must be f32 [queries, heads, size], with a multiple of kv_heads");
  for (const auto& [first, more] : {std::pair{kKeys, kMoreKeys}, {kValues, kMoreValues}}) {
    const TensorType& rows = *in[first];
    require(rows.rank() == 2 && (rows.dtype <= DType::bf16 || rows.dtype == DType::i8),
            "keys and values must be matrices of floats or i8");
    require(
        !in[more] || (in[more]->rank() == 2 && in[more]->dtype == rows.dtype && in[more]->shape[1] == rows.shape[1]),
        "further rows must be like the first");
  }
  require(in[kKeys]->shape == Shape{in[kValues]->shape[0], queries[2]} && value_size > 0 &&
              in[kValues]->shape[1].known() >= value_size,
          "the keys do not fit the queries and the values");
  for (const auto& [table, columns] : {std::pair{kSpans, kSpanColumns}, {kRuns, kRunColumns}})
    require(in[table]->dtype == DType::i64 && in[table]->rank() == 2 && in[table]->shape[1] == columns,
            "a table has the wrong type");
  require(!in[kMask] || in[kMask]->dtype <= DType::bf16, "the mask must hold floats");
  require(!in[kKeyBiases] || *in[kKeyBiases] == TensorType{DType::f32, {in[kKeys]->shape[0]}},
          "each row needs one bias");
  for (const Operand by_head : {kSlopes, kWeightSteps}) require_vector(in[by_head], *queries[1].known());
  return {DType::f32, {queries[0], queries[1], value_size}};
}

const std::byte* RaggedAttention::row_of(Views in, int part, int64_t row) {
  const int64_t first_rows = in[kKeys].shape[0];
  const TensorView& rows = in[(row < first_rows ? kKeys : kMoreKeys) + part];
  return rows.as<std::byte>() + (row < first_rows ? row : row - first_rows) * rows.columns() * size_of(rows.dtype);
}

void RaggedAttention::evaluate(Views in, Views out) const {
  std::fill_n(out[0].as<float>(), out[0].size(), 0.0F);
  for (const QuerySpan& span : std::span(in[kSpans].as<QuerySpan>(), in[kSpans].rows())) {
    for (int64_t line = 0; line < span.queries * in[0].shape[1]; ++line) {
      const RaggedQuery query{*this, in, span, line / in[0].shape[1], line % in[0].shape[1]};
      query.attend(out[0].as<float>() + query.line() * value_size);
    }
  }
}

}  // namespace planish
