#include "compiler/recognize.h"

#include "backends/cpu/cpu_backend.h"
#include "compiler/compile.h"
#include "ops/control_flow.h"
#include "ops/convolution.h"
#include "support/graphs.h"

namespace planish {
namespace {

using Names = std::vector<std::string>;

// Also checks that the results stay the same, but for the order of a few f32 operations.
Names recognized(TestGraph& g, bool is_random = false) {
  const std::vector<Tensor> before = run_as_defined(g.graph, g.inputs);
  recognize_layers(g.graph);
  verify(g.graph);
  const std::vector<Tensor> after = run_as_defined(g.graph, g.inputs);
  for (size_t index = 0; index < before.size() && !is_random; ++index)
    EXPECT_LE(relative_gap(values_of(after[index]), values_of(before[index])), 2e-6F) << text_of(g.graph);
  Names names;
  for (const Node& node : g.graph.nodes()) names.emplace_back(node.op.name());
  return names;
}

Term open_input(TestGraph& g, const Tensor& tensor, const Shape& shape) {
  g.inputs.push_back(tensor);
  return {&g.graph, g.graph.add_input("x", {tensor.dtype(), shape})};
}

Term weight(TestGraph& g, const Index& shape, const std::string& name = "") {
  return g.constant(make_constant(random_tensor(shape)), name);
}

TEST(Recognize, DoesEqualWorkOnceButNotRandomWork) {
  TestGraph g;
  const Term x = g.input(random_tensor({3, 4}));
  g.output((x * 2).call("Exp") - (x * 2).call("Exp") * (x * 3));
  EXPECT_THAT(recognized(g), testing::UnorderedElementsAre("Mul", "Exp", "Mul", "Mul", "Sub"));

  TestGraph noisy;
  const Term y = noisy.input(random_tensor({3}));
  noisy.output(y.apply(Noise{}) - y.apply(Noise{}));
  EXPECT_THAT(recognized(noisy, true), ElementsAre("Noise", "Noise", "Sub"));
}

TEST(Recognize, TellsAttributesAndSignsOfZeroApart) {
  TestGraph g;
  const Term x = g.input(random_tensor({3, 3}));
  g.output(x.apply(Softmax{0}) + x.apply(Softmax{1}));
  g.output((x / 0.0).call("Tanh") - (x / -0.0).call("Tanh"));
  EXPECT_EQ(recognized(g).size(), 8);
}

TEST(Recognize, MergesResultsOfUnknownLength) {
  TestGraph g;
  const Term x = open_input(g, random_tensor({9, 2}), {Dim::symbol("n"), 2});
  g.output(x.slice(0, 2, 6).call("Exp"));
  g.output(x.slice(0, 2, 6).reshape_to({-1}));
  EXPECT_THAT(recognized(g), ElementsAre("Slice", "Exp", "ReshapeAs"));
  EXPECT_EQ(g.graph.outputs()[1].value->shape()[0], g.graph.outputs()[0].value->shape()[0] * 2);
}

TEST(Recognize, ScalesOnlyAWeightThatNothingElseReads) {
  const Conv conv{{{2}, {2}, {1}, {0, 0}}};
  TestGraph g;
  const Term x = open_input(g, random_tensor({2, 3, 9}), {2, 3, Dim::symbol("n")});
  const Term shared = weight(g, {3, 3, 2});
  const Term bias = g.vector(3);
  g.output((x.apply(conv, weight(g, {3, 3, 2}, "own"), bias) - weight(g, {3, 1})) / weight(g, {1, 3, 1}));
  g.output(x.apply(conv, shared, bias) * weight(g, {3, 1}));
  g.output((-x).apply(conv, shared) + weight(g, {3, 1}));
  EXPECT_THAT(recognized(g), ElementsAre("Conv", "Conv", "Mul", "Neg", "Conv"));
  EXPECT_EQ(g.graph.nodes().front().inputs[1]->name, "own");
}

TEST(Recognize, LeavesFactorsThatDoNotRunAlongTheChannels) {
  TestGraph g;
  const Term x = g.input(random_tensor({3, 3, 3}));
  const auto layer = [&] { return x.apply(Conv{{{1}, {1}, {1}, {0, 0}}}, weight(g, {3, 3, 1})); };
  for (const Index& shape : {Index{3}, {3, 1, 1}, {1, 1, 3, 1}}) g.output(layer() * weight(g, shape));
  g.output(weight(g, {3, 1}) - layer());
  EXPECT_EQ(recognized(g).size(), 8);
}

TEST(Recognize, ReadsATiedTableInPlaceAndDoesNotScaleItInABody) {
  TestGraph g;
  const Term table = weight(g, {kTinyVocabulary, 40}, "table");
  const Term x = table.take(0, g.input(random_ids(1, 3)));
  const Term transposed = table.transpose({1, 0});
  g.output(x.apply(MatMul{}, transposed));
  const Term gain = g.vector(kTinyVocabulary);
  const Values stacked = add_loop(g.graph, x.integer(2).value, nullptr, {}, [&](Body& body, const Values& in) {
    const auto inside = [&](Term outer) { return Term{&body.graph(), body.capture(outer.value)}; };
    return Values{in[Loop::kCondition],
                  (inside(x).apply(MatMul{}, inside(table).transpose({1, 0})) * inside(gain)).value};
  });
  g.output(x.with(stacked[0]));
  EXPECT_THAT(recognized(g), ElementsAre("Gather", "Linear", "Loop"));
  EXPECT_EQ(g.graph.outputs()[0].value->producer->inputs[1], table.value);
  const Graph& body = *g.graph.nodes().back().op.as<Loop>()->body;
  EXPECT_EQ(body.nodes().front().inputs[1]->constant, table.value->constant);
}

TEST(Recognize, DoesNotGrowTheWeights) {
  TestGraph g;
  const Term x = g.input(random_tensor({1}));
  g.output(x + x.scalar(1).expand(x.integers({5000})));
  g.output(x + x.constant(Tensor(DType::i8, {5000})).cast(DType::f32));
  EXPECT_THAT(recognized(g), ElementsAre("Expand", "Add", "Cast", "Add"));
}

TEST(Recognize, FindsWhatTensorFlowWrites) {
  TestGraph g;
  const Term x = g.input(random_tensor({2, 3, 8}));
  const Term mean = x.reduce("Mean", {2});
  const Term centred = x - mean;
  const Term scale = x.scalar(1) / ((centred * centred).reduce("Mean", {2}) + 1e-3).call("Sqrt") * weight(g, {1, 1, 8});
  const Term normed = x * scale + (g.vector(8) - mean * scale);
  const Term y = normed.reshape({6, 8}).apply(MatMul{}, weight(g, {8, 5})).reshape({2, 3, 5}) + g.vector(5);
  g.output(y * 0.5 * (y.scalar(1) - (-y * std::sqrt(0.5)).call("Erf")));
  EXPECT_THAT(recognized(g), ElementsAre("LayerNorm", "Reshape", "Linear", "Reshape", "Activation"));
}

TEST(Recognize, FindsWhatKerasWrites) {
  TestGraph g;
  const Term x = g.input(random_tensor({2, 3, 8})) + 3;
  const Term centred = x - x.reduce("Mean", {2});
  const Term rest = centred.reduce("Mean", {2});
  const Term variance = ((centred * centred).reduce("Mean", {2}) - rest * rest).call("Max", x.scalar(0));
  const Term normed = centred * (x.scalar(1) / (variance + 1e-3).call("Sqrt") * g.vector(8)) + g.vector(8);
  const Term y = normed.reshape({6, 1, 8}).reshape({6, 8}).apply(MatMul{}, weight(g, {8, 5})) * 1;
  g.output(y.reshape({2, 3, 5, 1}).reshape({2, 3, 5}) * g.vector(5) + g.vector(5));
  EXPECT_THAT(recognized(g), ElementsAre("Add", "LayerNorm", "Reshape", "Linear", "Reshape"));
}

// Keeps [batch, 4, length], but the lengths become unknowns, which each pass must keep straight.
Term random_step(TestGraph& g, Term x, Term other) {
  const auto pick = [](int64_t count) { return static_cast<int64_t>(test_random()() % count); };
  switch (pick(9)) {
    case 0:
      return x.apply(Conv{{{3}, {1 + pick(2)}, {1}, {1, 1}}},
                     g.constant(make_constant(random_tensor({4, 4, 3}, 0.3F))));
    case 1:
      return x * weight(g, {4, 1}) + weight(g, {4, 1});
    case 2:
      return x.slice(2, 0, 5 + pick(2));
    case 3:
      return x.slice(2, 0, 6) + x.slice(2, 0, 6).call("Tanh");
    case 4:
      return x.reshape_to({-1}).view(ReshapeAs{}, x.sizes());
    case 5:
      return x.move_axis(1, 2)
          .reshape_to({other.size(0), x.size(2), -1})
          .apply(MatMul{}, weight(g, {4, 4}))
          .move_axis(1, 2);
    case 6: {
      const Term weights = (x.move_axis(1, 2).apply(MatMul{}, other) * 0.01).apply(Softmax{});
      return weights.apply(MatMul{}, other.move_axis(1, 2)).move_axis(1, 2);
    }
    case 7:
      return concat({x, other.slice(2, 0, 2)}, 2);
    default:
      return x * x.call("Sigmoid");
  }
}

TEST(Recognize, NoMixtureOfPassesChangesAResult) {
  CpuBackend cpu(test_threads());
  ReferenceBackend reference;
  for (int round = 0; round < 150; ++round) {
    TestGraph g;
    std::vector<Term> made{open_input(g, random_tensor({2, 4, 11}), {Dim::symbol("batch"), 4, Dim::symbol("length")})};
    for (int step = 0; step < 8; ++step) {
      const Term x = made[made.size() - 1 - (made.size() > 1 && test_random()() % 4 == 0)];
      made.push_back(random_step(g, x, made[test_random()() % made.size()]));
    }
    g.output(made.back());
    g.graph.remove_unused();
    Executor untouched(std::make_shared<Program>(lower(g.graph.clone(), reference)), test_threads());
    const Tensor expected = untouched.run(std::array{TensorView(g.inputs[0])})[0].copy();
    recognize_layers(g.graph);
    const Tensor actual = run_once(g.graph.clone(), g.inputs, cpu, test_threads())[0];
    ASSERT_EQ(actual.shape(), expected.shape());
    // Eight layers in f32, each with sums of a dozen terms that may cancel.
    EXPECT_LE(relative_gap(values_of(actual), values_of(expected)), 2e-5F) << text_of(g.graph);
  }
}

TEST(Recognize, LeavesNearMisses) {
  TestGraph g;
  const Term x = g.input(random_tensor({4, 4}));
  g.output(x * (x * 1.702).call("Sigmoid"));
  g.output(x * 0.5 * ((x / 1.4).call("Erf") + 1));
  g.output(x / ((x * x).reduce("Mean", {0}) + 1e-5).call("Sqrt"));
  EXPECT_THAT(recognized(g), testing::Each(testing::Not(testing::AnyOf("Activation", "RmsNorm"))));
}

}  // namespace
}  // namespace planish
