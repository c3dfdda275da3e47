// The conformance of operators on weights and caches that stay in the caller's layout.

#include "backends/conformance/conformance.h"
#include "ops/byte_product.h"
#include "ops/ragged_attention.h"
#include "ops/scattering.h"

namespace planish {
namespace {

Tensor any_bytes(DType dtype, std::vector<int64_t> shape) {
  const Tensor tensor(dtype, std::move(shape));
  for (uint8_t& byte : tensor.values<uint8_t>()) byte = test_random()();
  return tensor;
}

TEST_P(Conformance, ProductsOfBytesAreExactWhetherDenseOrSparse) {
  for (int round = 0; round < 16; ++round) {
    const bool is_sparse = round % 2;
    const int64_t batch = up_to(2);
    const int64_t depth = round % 4 < 2 ? up_to(700) : 16 * up_to(40);
    const int64_t outputs = round % 4 < 2 ? up_to(40) : 4 * up_to(10);
    TestGraph g;
    const Term x = g.input(any_bytes(DType::i8, {batch, up_to(7), depth}));
    const Term weights =
        g.input(any_bytes(DType::i8, {batch, outputs, is_sparse ? SparseRow::values_in(depth) : depth}));
    g.output(
        x.apply(ByteProduct{}, weights,
                is_sparse ? g.input(any_bytes(DType::u8, {batch, outputs, SparseRow::place_bytes(depth)})) : Term()));
    expect_each_element(g);
  }
}

TEST_P(Conformance, TheDeepestProductOfBytesDoesNotOverflow) {
  for (const bool is_sparse : {false, true}) {
    constexpr int64_t kDepth = ByteProduct::kDeepest;
    const auto lowest = [](int64_t count) {
      return make_tensor(DType::i8, {1, 1, count}, std::vector<int8_t>(count, -128));
    };
    TestGraph g;
    const Term x = g.input(lowest(kDepth));
    const Term weights = g.input(lowest(is_sparse ? SparseRow::values_in(kDepth) : kDepth));
    g.output(x.apply(ByteProduct{}, weights,
                     is_sparse ? g.input(any_bytes(DType::u8, {1, 1, SparseRow::place_bytes(kDepth)})) : Term()));
    expect_each_element(g);
  }
}

TEST_P(Conformance, ALinearReadsAGivenWeightOfAnyWidth) {
  for (const DType dtype : {DType::f16, DType::bf16, DType::i8}) {
    for (const int64_t rows : {1, 9}) {
      TestGraph g;
      const int64_t depth = up_to(300);
      // A GPU multiplies in the weight's type, which holds these.
      const Term x = g.input(converted(converted(random_tensor({rows, depth}, 20), DType::i8), DType::f32));
      g.output(x.apply(Linear{}, g.input(converted(random_tensor({up_to(70), depth}, 20), dtype))));
      expect_defined_result(g);
    }
  }
}

TEST_P(Conformance, RunningSumsGoEitherWay) {
  for (int round = 0; round < 8; ++round) {
    TestGraph g;
    const Term x =
        g.input(converted(converted(random_tensor({up_to(3), up_to(80), round % 3 ? up_to(300) : 1}, 9), DType::i8),
                          round < 4 ? DType::f32 : DType::i64));
    g.output(x.apply(Accumulate{"Add", round % 2, round / 2 % 2}, x.integer(1)));
    expect_each_element(g);
  }
}

// Spans of random lengths, over runs that lie anywhere in `tokens` of the cache, and a last query that none covers.
std::pair<Tensor, Tensor> random_spans(int64_t most_queries, int64_t tokens, int64_t kv_heads, int64_t& queries) {
  constexpr int64_t kSpans = 3;
  constexpr int64_t kRunsEach = 4;
  const Tensor spans(DType::i64, {kSpans, RaggedAttention::kSpanColumns});
  const Tensor runs(DType::i64, {kSpans * kRunsEach, RaggedAttention::kRunColumns});
  for (int64_t index = 0; index < kSpans; ++index) {
    QuerySpan span{queries, up_to(most_queries), 0, 0, index * kRunsEach, kRunsEach, up_to(9)};
    for (int64_t run = 0; run < kRunsEach; ++run) {
      const int64_t count = up_to(tokens / 2);
      static_cast<KeyRun*>(runs.data())[span.first_run + run] = {span.keys, (up_to(2) * tokens - count) * kv_heads};
      span.keys += count;
    }
    span.position = span.keys - span.queries;
    static_cast<QuerySpan*>(spans.data())[index] = span;
    queries += span.queries;
  }
  ++queries;
  return {spans, runs};
}

TEST_P(Conformance, RaggedAttentionFollowsItsTables) {
  using enum RaggedAttention::Operand;
  constexpr int64_t kTokens = 90;
  for (int round = 0; round < 12; ++round) {
    const DType dtype = std::array{DType::f32, DType::f16, DType::bf16, DType::i8}[round % 4];
    const int64_t size = up_to(40);
    const int64_t width = round % 3 ? up_to(40) : 32;
    RaggedAttention op;
    op.kv_heads = op.key_step = up_to(2);
    op.head_step = 1;
    op.value_size = up_to(width);
    op.scale = 0.05F;
    op.is_causal = round % 2;
    op.window = round % 6 == 1 ? up_to(30) : 0;
    op.slope = op.is_causal ? round % 3 : 0;
    op.highest_score = round % 5 ? INFINITY : 0.5F;
    op.mask_head_step = 3;
    op.mask_query_step = 2;
    op.mask_hides = round % 4 == 2;
    const int64_t heads = op.kv_heads * up_to(3);
    int64_t queries = 0;
    const auto [spans, runs] = random_spans(round % 3 ? 20 : 1, kTokens, op.kv_heads, queries);

    TestGraph g;
    Values operands(kOperands);
    const auto give = [&](int operand, const Tensor& tensor) { operands[operand] = g.input(tensor).value; };
    give(kQueries, random_tensor({queries, heads, size}));
    for (const int operand : {kKeys, kMoreKeys, kValues, kMoreValues})
      give(operand,
           converted(random_tensor({kTokens * op.kv_heads, operand == kKeys || operand == kMoreKeys ? size : width}, 3),
                     dtype));
    give(kSpans, spans);
    give(kRuns, runs);
    if (round % 3 < 2) give(kMask, converted(converted(random_tensor({400}), DType::i8), DType::f16));
    if (round % 4 == 3) give(kSlopes, random_tensor({heads}, 0.05F));
    g.output({&g.graph, g.graph.add(op, operands)});
    launches(g);
    expect_defined_result(g);
  }
}

}  // namespace
}  // namespace planish
