#include "backends/pim/codegen/routine.h"
#include "backends/pim/codegen/tiling.h"
#include "backends/pim/pim_support.h"
#include "backends/pim/placement.h"
#include "ops/control_flow.h"

namespace planish::pim {
namespace {

// Their products and sums are exact in FP16, so any wrong place shows.
Tensor small_integers(std::vector<int64_t> shape) {
  const Tensor tensor(DType::f32, std::move(shape));
  for (float& value : tensor.values<float>()) value = static_cast<float>(random_between(-3, 3));
  return tensor;
}

void expect_as_defined(const Simulated& run, const Graph& graph, const std::vector<Tensor>& inputs) {
  for (size_t index = 0; const Tensor& expected : run_as_defined(graph, inputs))
    EXPECT_TRUE(values_of(run.results[index++]) == values_of(expected)) << text_of(graph);
}

void expect_estimated(const PimReport& report) {
  ASSERT_GT(report.offloaded_cycles, 0);
  EXPECT_NEAR(static_cast<double>(report.estimated_cycles) / static_cast<double>(report.offloaded_cycles), 1, 0.1);
}

TEST(PimOffload, ProductsOfAnySizeOnAnyDevice) {
  for (int round = 0; round < 80; ++round) {
    SCOPED_TRACE(round);
    const Hardware device = round % 2 ? random_device() : Hardware();
    const int64_t outputs = random_between(1, 1 << random_between(1, 11));
    const int64_t inputs = random_between(1, 1 << random_between(1, 10));
    const Tensor rows = small_integers({random_between(1, round % 5 ? 2 : 19), inputs});
    Graph graph;
    const Term x = input_like(graph, rows);
    const Term y =
        times(x, small_integers({outputs, inputs}), round % 3 ? x.constant(small_integers({outputs})) : Term());
    graph.add_output("y", (round % 4 < 2 ? y.apply(Activation{"relu"}) : y).value);
    if (round % 7 == 0) graph.add_output("sibling", times(x, small_integers({33, inputs})).value);
    const Simulated run = simulate(graph, {rows}, round % 6 > 3 ? "unsplit" : "all", device);
    expect_as_defined(run, graph, {rows});
    expect_estimated(run.report);
    const PimReport chosen = simulate(graph, {rows}, "auto", device).report;
    EXPECT_LE(chosen.total_cycles, chosen.host_only_cycles);
  }
}

TEST(PimOffload, FormulasOfAnyShapeOnAnyDevice) {
  for (int round = 0; round < 120; ++round) {
    SCOPED_TRACE(round);
    const Index shape{random_between(1, 3), random_between(1, 9), random_between(1, 1 << random_between(1, 11))};
    Graph graph;
    std::vector<Tensor> inputs;
    const std::function<Term(int)> tree = [&](int functions) {
      if (functions == 0) {
        Index own = shape;
        for (int64_t& length : own) length = inputs.empty() || random_between(0, 2) ? length : 1;
        return input_like(graph, inputs.emplace_back(small_integers(own)));
      }
      const int kind = random_between(0, 4);
      if (kind == 0) return tree(functions - 1).call("Relu");
      const int left = random_between(0, functions - 1);
      const Term first = tree(left);
      return first.call(kind % 2 ? "Add" : "Mul", tree(functions - 1 - left));
    };
    graph.add_output("y", tree(random_between(1, 5)).value);
    const Simulated run = simulate(graph, inputs, "all", round % 2 ? random_device() : Hardware());
    expect_as_defined(run, graph, inputs);
    expect_estimated(run.report);
    EXPECT_TRUE(std::ranges::all_of(run.report.layers, &PimLayer::is_offloaded));
  }
}

TEST(PimOffload, LongFormulasTakeSeveralLaunches) {
  const std::vector inputs{small_integers({5, 3000}), small_integers({5, 1})};
  Graph graph;
  const Term x = input_like(graph, inputs[0]);
  graph.add_output("y", (x * input_like(graph, inputs[1])).value);
  const Simulated run = simulate(graph, inputs, "all", {.channels = 1, .bank_groups = 1, .registers = 1});
  expect_as_defined(run, graph, inputs);
  EXPECT_EQ(std::ranges::count(run.report.timeline, "upload", &PimSpan::name), 2);
}

TEST(PimOffload, SumsAreRoundedToFp16) {
  const Tensor x = floats({1, 3}, {1, 1, 1});
  Graph graph;
  std::vector<float> weights(3 * 4096);
  std::ranges::copy(std::array{2048.0F, 1.0F, 1.0F}, weights.begin());
  graph.add_output("y", times(input_like(graph, x), floats({4096, 3}, weights)).value);
  EXPECT_EQ(values_of(simulate(graph, {x}).results[0])[0], 2048);
}

TEST(PimOffload, TheHostKeepsWhatIsFasterThereOrBeyondFp16) {
  const auto reason_for = [](int64_t width, int64_t rows, float input, float weight) {
    const Tensor x = random_tensor({rows, width}, input);
    Graph graph;
    graph.add_output("y", times(input_like(graph, x), random_tensor({width, width}, weight)).value);
    const Simulated run = simulate(graph, {x}, "auto");
    const std::vector<float> expected = values_of(run_as_defined(graph, {x})[0]);
    // Each of a sum's terms rounds it by half a place at most, and these errors are independent.
    const float error = 0x1p-11F * std::sqrt(float{Tiling::kMostTerms}) * largest_magnitude(expected);
    EXPECT_THAT(values_of(run.results[0]), testing::Pointwise(testing::FloatNear(error), expected));
    return run.report.layers.at(0).reason;
  };
  EXPECT_EQ(reason_for(1024, 1, 1, 0.03F), reasons::kFaster);
  EXPECT_EQ(reason_for(1024, 8, 1, 0.03F), reasons::kSharedWeights);
  EXPECT_EQ(reason_for(256, 1, 1, 0.03F), reasons::kSmallWeights);
  EXPECT_EQ(reason_for(1024, 1, 1e5F, 1e-3F), reasons::kMayOverflow);
  EXPECT_EQ(reason_for(1024, 1, 1e-3F, 1e5F), reasons::kMayOverflow);
  EXPECT_EQ(reason_for(1024, 1, 100, 100), reasons::kMayOverflow);
  EXPECT_EQ(reason_for(1024, 1, 1e-4F, 1e-3F), reasons::kMayUnderflow);
}

TEST(PimOffload, AStrongSiblingDoesNotHideAFaintOne) {
  const Tensor x = random_tensor({1, 1024});
  Graph graph;
  const Term input = input_like(graph, x);
  for (const float size : {0.03F, 1e-8F}) graph.add_output("y", times(input, random_tensor({1024, 1024}, size)).value);
  EXPECT_EQ(simulate(graph, {x}, "auto").report.layers.at(0).reason, reasons::kMayUnderflow);
}

TEST(PimOffload, ASlowHostGivesUpFormulasThatFp16CanHold) {
  const auto reason_for = [](float factor) {
    const std::vector inputs{small_integers({64, 1024}), floats({1}, {factor})};
    Graph graph;
    const Term x = input_like(graph, inputs[0]);
    graph.add_output("y", (x * input_like(graph, inputs[1]) + x).call("Relu").value);
    const Simulated run = simulate(graph, inputs, "auto", {.host_operations_per_cycle = 16});
    expect_as_defined(run, graph, inputs);
    return run.report.layers.at(0).reason;
  };
  EXPECT_EQ(reason_for(2), reasons::kFaster);
  EXPECT_EQ(reason_for(0x1p16F), reasons::kMayOverflow);
}

TEST(PimOffload, SmallWeightsComeFromMemoryToo) {
  const Tensor x = small_integers({1, 64});
  Graph graph;
  graph.add_output("y", times(input_like(graph, x), small_integers({64, 64})).value);
  EXPECT_GE(simulate(graph, {x}, "auto").report.host_only_picojoules, 64 * 64 * 16 * Hardware().picojoules_to_host);
}

TEST(PimOffload, TheCostModelKnowsShortQueuesAndLongRefreshes) {
  const Tensor x = small_integers({1, 1024});
  Graph graph;
  graph.add_output("y", times(input_like(graph, x), small_integers({1024, 1024})).value);
  expect_estimated(simulate(graph, {x}, "all", {.queue = 1}).report);
  expect_estimated(simulate(graph, {x}, "all", {.timing = {.tRFC = 1900}}).report);
}

TEST(PimOffload, NeighboursShareTheirModeSwitches) {
  const std::vector inputs{small_integers({1, 512}), small_integers({1, 512})};
  const auto kernel_cycles = [&](size_t count) {
    Graph graph;
    for (const Tensor& x : std::span(inputs).first(count))
      graph.add_output("y", times(input_like(graph, x), small_integers({512, 512})).value);
    return simulate(graph, {inputs.begin(), inputs.begin() + static_cast<ptrdiff_t>(count)}).report.kernel_cycles;
  };
  EXPECT_LT(kernel_cycles(2), 2 * kernel_cycles(1) - 2 * Timing().tRC);
}

TEST(PimOffload, TheHostWorksMeanwhileEvenInALoop) {
  const std::vector inputs{small_integers({1, 1024}), small_integers({1, 1024})};
  Graph graph;
  const Term x = input_like(graph, inputs[0]);
  const Term other = input_like(graph, inputs[1]);
  const Values results =
      add_loop(graph, x.integer(3).value, nullptr, {x.value, other.value}, [&](Body& body, const Values& in) {
        const Term first{&body.graph(), in[Loop::kFirstCarried]};
        const Term aside = first.with(in[Loop::kFirstCarried + 1]).call("Abs");
        return Values{in[Loop::kCondition], times(first, small_integers({1024, 1024})).call("Sign").value, aside.value};
      });
  for (Value* result : results) graph.add_output("y", result);
  const Simulated run = simulate(graph, inputs, "auto");
  expect_as_defined(run, graph, inputs);
  int64_t busy = 0;
  for (const PimSpan& span : run.report.timeline) busy += span.cycles;
  // Abs hides behind the product, and Sign cannot.
  EXPECT_EQ(busy - run.report.total_cycles, 3 * Hardware().host_shortest_launch);
  EXPECT_GT(run.report.host_only_cycles, 2 * run.report.total_cycles);
}

TEST(PimOffload, AFullDeviceSaysSo) {
  const Tensor x = small_integers({1, 512});
  Graph graph;
  graph.add_output("y", times(input_like(graph, x), small_integers({512, 512})).value);
  EXPECT_THAT([&] { simulate(graph, {x}, "all", {.channels = 1, .rows = 34}); },
              testing::ThrowsMessage<Error>(testing::HasSubstr("the model is too large for HBM-PIM")));
}

TEST(PimRoutine, RegistersAreSharedOnlyOutsideTheLoopsThatNeedThem) {
  const auto vector = [](int number) { return Location{Location::Kind::vector, number}; };
  const Location tape{Location::Kind::tape};
  const auto routine = [&](int width) {
    return Routine{width,
                   {Step::run(width, Opcode::fill, vector(0), tape),
                    Step::loop(2, {Step::run(width, Opcode::add, vector(1), vector(0), tape),
                                   Step::run(width, Opcode::fill, vector(2), tape),
                                   Step::run(width, Opcode::mul, vector(3), vector(1), vector(2)),
                                   Step::run(width, Opcode::mov, tape, vector(3))})}};
  };
  EXPECT_FALSE(assemble({}, routine(8)));
  EXPECT_EQ(assemble({}, routine(4)).value().homes, (std::vector{0, 4, 8, 4}));
}

}  // namespace
}  // namespace planish::pim
