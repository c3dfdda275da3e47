#include "compress/compressor.h"

#include "backends/cpu/cpu_backend.h"
#include "ops/convolution.h"
#include "support/graphs.h"

namespace planish::compression {
namespace {

Compute on_cpu() {
  static CpuBackend cpu(test_threads());
  return {cpu, test_threads()};
}

struct Outcome {
  std::vector<Step> plan;
  Cost planned;
  Cost counted;
  Cost source;
  /// On an input that the fit did not see.
  float gap;
};

Outcome compressed(const TestGraph& g, const Settings& settings, const std::function<Tensor()>& draw) {
  std::vector<Sample> samples(16);
  for (Sample& sample : samples) sample = {draw()};
  const Compressor compressor(g.graph, settings, samples[0], on_cpu());
  Outcome outcome{.plan = compressor.choose(samples, {draw()}), .source = compressor.source_cost()};
  const Graph result = compressor.run(outcome.plan, samples);
  verify(result);
  for (size_t place = 0; place < outcome.plan.size(); ++place)
    outcome.planned.macs += cost_in_plan(compressor.layers(), outcome.plan, place).macs;
  outcome.counted = total_cost(result, find_layers(result, samples[0], on_cpu()));
  const Sample fresh{draw()};
  outcome.gap = relative_gap(values_of(run_as_defined(result, fresh)[0]), values_of(run_as_defined(g.graph, fresh)[0]));
  EXPECT_DOUBLE_EQ(outcome.planned.macs, outcome.counted.macs);
  return outcome;
}

Outcome compressed(const TestGraph& g, const Settings& settings) {
  return compressed(g, settings, [&] { return random_tensor(g.inputs[0].shape()); });
}

Tensor of_rank(int64_t rows, int64_t columns, int64_t rank) {
  TestGraph g;
  g.output(g.input(random_tensor({rows, rank})).apply(MatMul{}, g.input(random_tensor({rank, columns}))));
  return run_as_defined(g.graph, g.inputs)[0];
}

Term linear(TestGraph& g, Term x, const Tensor& weight, const std::string& name) {
  return x.apply(Linear{}, g.constant(make_constant(weight), name), g.vector(weight.shape()[0]));
}

Term convolution(TestGraph& g, Term x, const Tensor& filter, const WindowSpec& window, int64_t groups = 1) {
  return x.apply(Conv{window, groups}, g.constant(make_constant(filter), "filter"), g.vector(filter.shape()[0]));
}

WindowSpec lopsided_window() { return {{3, 2}, {2, 1}, {1, 2}, {1, 0, 2, 1}}; }
WindowSpec padded_square() { return {{3, 3}, {1, 1}, {1, 1}, {1, 1, 1, 1}}; }

constexpr float kExact = 1e-3F;

TEST(Compressor, WeightSvdFindsAMatrixOfLowRankFromEitherSide) {
  for (const auto& [outputs, inputs] : {std::pair{24, 60}, {60, 24}}) {
    TestGraph g;
    g.output(linear(g, g.input(random_tensor({8, inputs})), of_rank(outputs, inputs, 5), "only"));
    const Outcome outcome = compressed(g, {.share = 0.4});
    EXPECT_EQ(outcome.plan[0].method, Method::weight_svd);
    EXPECT_LE(outcome.counted.macs, 0.4 * outputs * inputs);
    EXPECT_LT(outcome.gap, kExact);
  }
}

TEST(Compressor, WeightSvdKeepsWhatTheDataUses) {
  const Tensor mixing = of_rank(48, 48, 4);
  const auto draw = [&] {
    TestGraph g;
    g.output(g.input(random_tensor({64, 48})).apply(Linear{}, g.constant(make_constant(mixing))) + 100);
    return run_as_defined(g.graph, g.inputs)[0];
  };
  TestGraph g;
  g.output(linear(g, g.input(draw()), random_tensor({40, 48}), "full"));
  EXPECT_LT(compressed(g, {.share = 0.3}, draw).gap, 0.01);
  EXPECT_GT(compressed(g, {.share = 0.3}).gap, 0.3);
}

TEST(Compressor, EachSvdSplitsAnyWindow) {
  TestGraph turning;
  turning.output(turning.input(of_rank(20 * 2, 12 * 3, 4).reshaped({20, 2, 12, 3})).transpose({0, 2, 3, 1}));
  const std::map<Method, Tensor> filters{{Method::weight_svd, of_rank(20, 12 * 3 * 2, 4).reshaped({20, 12, 3, 2})},
                                         {Method::spatial_svd, run_as_defined(turning.graph, turning.inputs)[0]}};
  for (const auto& [method, filter] : filters) {
    for (const char* padding : {"NOTSET", "SAME_LOWER"}) {
      WindowSpec window = lopsided_window();
      window.auto_pad = padding;
      TestGraph g;
      g.output(convolution(g, g.input(random_tensor({2, 12, 9, 7})), filter, window));
      const Outcome outcome = compressed(g, {.share = 0.4});
      EXPECT_EQ(outcome.plan[0].method, method);
      EXPECT_LT(outcome.gap, kExact);
    }
  }
}

// Dropping a twin without refitting would lose half of the output.
TEST(Compressor, PruningLetsAChannelStandInForItsTwin) {
  const Tensor first = random_tensor({32, 10});
  std::copy_n(first.values<float>().begin(), 16 * 10, first.values<float>().begin() + 16 * 10);
  TestGraph g;
  const Term hidden = g.input(random_tensor({200, 10})).apply(Linear{}, g.constant(make_constant(first), "up"));
  g.output(linear(g, hidden.apply(Activation{"relu"}), random_tensor({20, 32}), "down"));
  const Outcome outcome = compressed(g, {.methods = {Method::channel_pruning}, .share = 0.5});
  EXPECT_THAT(outcome.plan, ElementsAre(Step{}, Step{Method::channel_pruning, 16}));
  EXPECT_LT(outcome.gap, 0.05);
}

TEST(Compressor, WinnowingPassesGatesPoolsAndChannelFilters) {
  const Tensor gains = random_tensor({16, 1, 1});
  for (const int idle : {0, 3, 4, 7, 8, 9, 14, 15}) gains.values<float>()[idle] = 0;
  TestGraph g;
  const Term x = g.input(random_tensor({2, 3, 8, 8}));
  const Term made = convolution(g, x, random_tensor({16, 3, 3, 3}), padded_square());
  const Term activated = made * made.call("Sigmoid");
  const Term gated = activated * convolution(g, x, random_tensor({16, 3, 3, 3}), padded_square());
  const Term filtered = convolution(g, gated * 0.5, random_tensor({16, 1, 3, 3}), padded_square(), 16);
  const Term scaled = filtered.apply(Pool{padded_square()}) * g.constant(make_constant(gains));
  g.output(convolution(g, scaled, random_tensor({6, 16, 3, 2}), lopsided_window()));
  const Outcome outcome = compressed(g, {.methods = {Method::channel_pruning}, .share = 0.5});
  EXPECT_EQ(outcome.plan.back(), (Step{Method::channel_pruning, 8}));
  EXPECT_EQ(outcome.counted.macs, outcome.source.macs / 2);
  EXPECT_LT(outcome.gap, kExact);
}

TEST(Compressor, ChannelsThatOthersNeedAreNotPruned) {
  for (const std::string obstacle : {"residual", "output", "norm", "exclusion"}) {
    TestGraph g;
    Term hidden = linear(g, g.input(random_tensor({4, 12})), random_tensor({16, 12}), "up").apply(Activation{"relu"});
    if (obstacle == "norm") hidden = hidden.apply(RmsNorm{}, g.vector(16));
    const Term result = linear(g, hidden, random_tensor({16, 16}), "down");
    g.output(obstacle == "residual" ? result + hidden : result);
    if (obstacle == "output") g.output(hidden);
    Settings settings{.methods = {Method::channel_pruning}, .share = 0.9};
    if (obstacle == "exclusion") settings.exclude = {"up"};
    EXPECT_THAT(error_of([&] { compressed(g, settings); }), HasSubstr("to 1 of its MACs, but not to 0.9")) << obstacle;
  }
}

TEST(Compressor, WinnowingStopsAtGroupsOfSeveralChannels) {
  TestGraph g;
  const Term made = convolution(g, g.input(random_tensor({1, 3, 5, 5})), random_tensor({16, 3, 3, 3}), padded_square());
  const Term halved = convolution(g, made, random_tensor({8, 2, 3, 3}), padded_square(), 8);
  g.output(convolution(g, halved, random_tensor({6, 8, 3, 3}), padded_square()));
  EXPECT_FALSE(find_layers(g.graph, g.inputs, on_cpu()).back().suits(Method::channel_pruning));
}

TestGraph loud_and_quiet() {
  TestGraph g;
  const Term x = g.input(random_tensor({16, 32}));
  const Term loud = linear(g, x, random_tensor({32, 32}), "loud");
  g.output(loud + linear(g, x, random_tensor({32, 32}), "quiet") * 0.01);
  return g;
}

TEST(Compressor, ABudgetTakesFromWhatMattersLeast) {
  for (const Measure measure : {&Cost::macs, &Cost::parameters}) {
    const Outcome outcome = compressed(loud_and_quiet(), {.measure = measure, .share = 0.7});
    EXPECT_EQ(outcome.plan[0], Step{});
    EXPECT_LE(outcome.counted.*measure, 0.7 * outcome.source.*measure);
    EXPECT_GE(outcome.counted.*measure, 0.66 * outcome.source.*measure);
  }
}

TEST(Compressor, AGivenRatioOverrulesThat) {
  const Step halved{Method::weight_svd, 8};
  EXPECT_THAT(compressed(loud_and_quiet(), {.layer_shares = {{"loud", 0.5}}}).plan, ElementsAre(halved, Step{}));
  EXPECT_THAT(compressed(loud_and_quiet(), {.share = 0.75, .layer_shares = {{"quiet", 1}}}).plan,
              ElementsAre(halved, Step{}));
}

// The second layer has room for what the first loses, but only a fit to the source's sum can know that.
TEST(Compressor, ALayerMakesUpForThoseBeforeIt) {
  TestGraph g;
  const Term x = g.input(random_tensor({256, 32}));
  const Term first = linear(g, x, of_rank(32, 32, 6), "first");
  g.output(first + linear(g, x, of_rank(32, 32, 2), "second"));
  EXPECT_GT(compressed(g, {.layer_shares = {{"first", 0.15}}}).gap, 0.2);
  EXPECT_LT(compressed(g, {.layer_shares = {{"first", 0.15}, {"second", 0.6}}}).gap, 0.05);
}

TEST(Compressor, ADecoderKeepsItsTiedTable) {
  TestGraph g{tiny_language_model()};
  const Outcome outcome = compressed(g, {.measure = &Cost::parameters, .share = 0.8}, [] { return random_ids(4, 40); });
  EXPECT_EQ(outcome.plan.back(), Step{});
  EXPECT_LE(outcome.counted.parameters, 0.8 * outcome.source.parameters);
}

}  // namespace
}  // namespace planish::compression
