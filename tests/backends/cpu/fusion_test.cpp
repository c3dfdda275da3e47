// Element-wise chains, and products that leave out padding.

#include "backends/cpu/cpu_conformance.h"
#include "compiler/padding.h"
#include "ops/control_flow.h"
#include "ops/quantization.h"

namespace planish {
namespace {

TEST_P(CpuConformance, AnLstmCellIsTwoLaunches) {
  TestGraph g;
  const Term sums = g.input(random_tensor({3, 4 * 70}));
  const auto gate = [&](int64_t index) { return sums.columns(70 * index, 70 * (index + 1)); };
  const Term cell =
      gate(2).call("Sigmoid") * g.input(random_tensor({3, 70})) + gate(0).call("Sigmoid") * gate(3).call("Tanh");
  g.output(cell);
  g.output(gate(1).call("Sigmoid") * cell.call("Tanh"));
  EXPECT_EQ(launches(g), 2);
  expect_defined_result(g);
}

TEST_P(CpuConformance, ChainsOfAnyLengthUnderAnyBroadcast) {
  for (int round = 0; round < 60; ++round) {
    TestGraph g;
    const Index shape{up_to(3), up_to(4), round % 5 ? up_to(20) : 600};
    Terms known{g.input(random_tensor(shape)), g.input(random_tensor({})),
                g.input(random_tensor({shape[1], shape[2] + 9})).columns(round % 9, round % 9 + shape[2])};
    for (int count = 0; count < 8; ++count) {
      Index smaller(shape.begin() + up_to(3) - 1, shape.end());
      smaller[up_to(std::ssize(smaller)) - 1] = 1;
      known.push_back(g.input(random_tensor(smaller)));
    }
    for (int64_t steps = up_to(30); steps > 0; --steps) {
      const Term a = known[known.size() - up_to(2)];
      const Term b = known[up_to(std::ssize(known)) - 1];
      const int64_t kind = up_to(6);
      known.push_back(kind == 1   ? a.apply(Activation{"silu"})
                      : kind == 2 ? a.call("Tanh")
                      : kind == 3 ? b - a
                      : kind == 4 ? a * b.call("Sigmoid")
                                  : a.call(kind == 5 ? "Add" : "Max", b));
      if (steps == 1 || up_to(12) == 1) g.output(known.back());
    }
    launches(g);
    expect_defined_result(g, 5 * kFloatGap);  // up to thirty steps, each with an error of its own
  }
}

TEST_P(CpuConformance, SkippingPaddingChangesNoOtherToken) {
  for (const int64_t shown_in_100 : {0, 30, 97, 100}) {
    for (const bool is_int8 : {false, true}) {
      TestGraph g;
      const Term x = g.input(random_tensor({3, 101, 64}));
      const Tensor mask(DType::i64, {3, 101});
      for (int64_t& shown : mask.values<int64_t>()) shown = up_to(100) <= shown_in_100;
      g.input(mask).value->name = "attention_mask";
      const Term normed = x.apply(RmsNorm{}, g.vector(64));
      const Term rounded = is_int8 ? normed.apply(Encode{Encoding::int8_activations()}) : normed;
      const Encoding weights = is_int8 ? Encoding::integer_weights(8) : Encoding{};
      const Term gate = rounded.apply(Linear{}, g.constant(random_weight(150, 64, weights)), g.vector(150));
      const Term up = rounded.apply(Linear{}, g.constant(random_weight(150, 64, weights)));
      g.output(x +
               (gate.apply(Activation{"gelu"}) * up).apply(Linear{}, g.constant(random_weight(64, 150)), g.vector(64)));
      const Tensor expected = run(g)[0];
      for (int64_t row = 0; row < mask.size(); ++row)
        if (!mask.values<int64_t>()[row]) std::fill_n(&expected.values<float>()[row * 64], 64, 0.0F);

      ASSERT_TRUE(skip_padding(g.graph));
      EXPECT_THAT(kernel_names(g), testing::ElementsAre("Cast", HasSubstr("Linear"), HasSubstr("Linear"), "Where"));
      EXPECT_LE(relative_gap(values_of(run(g)[0]), values_of(expected)), kFloatGap);
    }
  }
}

TEST(Padding, IsKeptWhereItCouldReachOtherTokens) {
  const auto is_skipped = [](const std::function<Term(TestGraph&, Term, Term)>& head, DType type = DType::i64) {
    TestGraph g;
    const Term mask = g.input(Tensor(type, {2, 5}));
    mask.value->name = "attention_mask";
    const Term x = g.input(random_tensor({2, 5, 8})).apply(Linear{}, g.constant(random_weight(8, 8)));
    g.output(head(g, x, mask.cast(DType::f32).unsqueeze({2})));
    return skip_padding(g.graph);
  };
  const auto summed = [](Term x) { return x.apply(Reduce{}, x.integers({1})); };
  const auto masked_sum = [&](TestGraph&, Term x, Term mask) { return summed(x * mask); };
  EXPECT_TRUE(is_skipped(masked_sum));
  EXPECT_FALSE(is_skipped(masked_sum, DType::f32));
  EXPECT_FALSE(is_skipped([&](TestGraph&, Term x, Term) { return summed(x); }));
  const auto residual = [](TestGraph& g, Term x, Term mask) { return g.input(random_tensor({2, 5, 8})) * mask + x; };
  EXPECT_FALSE(is_skipped([&](TestGraph& g, Term x, Term mask) { return summed(residual(g, x, mask)); }));
  EXPECT_TRUE(is_skipped([&](TestGraph& g, Term x, Term mask) { return summed(residual(g, x, mask) * mask); }));
  EXPECT_FALSE(is_skipped([](TestGraph& g, Term x, Term) {
    const auto unchanged = [](Body&, const Values& in) { return Values(in.begin() + Loop::kCondition, in.end()); };
    return x.with(add_loop(g.graph, nullptr, g.input(Tensor(DType::boolean, {})).value, {x.value}, unchanged)[0]);
  }));
  EXPECT_FALSE(is_skipped([](TestGraph&, Term x, Term) { return x.apply(Softmax{1}); }));
  EXPECT_FALSE(is_skipped([](TestGraph&, Term x, Term) { return x.move_axis(1, 2).apply(MatMul{}, x); }));
  EXPECT_FALSE(is_skipped(
      [](TestGraph& g, Term x, Term) { return x.move_axis(1, 2).apply(Linear{}, g.constant(random_weight(5, 5))); }));
  EXPECT_FALSE(is_skipped(
      [](TestGraph& g, Term x, Term) { return x.reshape({2, 40}).apply(Linear{}, g.constant(random_weight(5, 40))); }));
}

TEST_P(CpuConformance, ThreadsChangeNoBit) {
  for (const Encoding& weights : {Encoding{}, Encoding::integer_weights(4)}) {
    TestGraph g;
    g.output(
        g.input(random_tensor({25, 300})).apply(Linear{}, g.constant(random_weight(100, 300, weights)), g.vector(100)));
    const auto on = [&](int count) {
      ThreadPool threads(count);
      return values_of(run_once(g.graph.clone(), g.inputs, *GetParam().make(threads), threads)[0]);
    };
    for (const int count : {2, 5}) EXPECT_EQ(on(count), on(1));
  }
}

TEST_P(CpuConformance, DroppedRowsStillGetBiasGateAndResidual) {
  TestGraph g;
  const Term x = g.input(random_tensor({1, 3, 40}));
  const Term kept = x.apply(KeepRows{}, g.input(make_tensor<uint8_t>(DType::boolean, {1, 3}, {0, 1, 0})));
  const auto linear = [&] { return kept.apply(Linear{}, g.constant(random_weight(40, 40)), g.vector(40)); };
  const Term gate = linear().apply(Activation{"silu"});
  g.output(x + gate * linear());
  EXPECT_EQ(launches(g), 1);
  expect_defined_result(g);
}

}  // namespace
}  // namespace planish
