#include "quant/quantizer.h"

#include "backends/cpu/cpu_backend.h"
#include "quant/accuracy_search.h"
#include "quant/allocation.h"
#include "support/graphs.h"

namespace planish {
namespace {

TEST(Allocation, FindsTheBestOfAllPicks) {
  for (int round = 0; round < 100; ++round) {
    std::vector<std::vector<Choice>> items(5);
    uint64_t budget = test_random()() % 1000;
    for (std::vector<Choice>& choices : items) {
      const uint64_t size = 1 + test_random()() % 200;
      const auto loss = static_cast<double>(1 + test_random()() % 1000);
      choices = {{4 * size, loss}, {5 * size, loss / 4}, {8 * size, loss / 256}};
      budget += 4 * size;
    }
    const auto loss_of = [&](const std::vector<size_t>& picks) {
      Choice sum{0, 0};
      for (size_t item = 0; item < items.size(); ++item)
        sum = {sum.bytes + items[item][picks[item]].bytes, sum.loss + items[item][picks[item]].loss};
      return sum.bytes <= budget ? sum.loss : INFINITY;
    };
    double best = INFINITY;
    for (size_t n = 0; n < 243; ++n) best = std::min(best, loss_of({n % 3, n / 3 % 3, n / 9 % 3, n / 27 % 3, n / 81}));
    EXPECT_DOUBLE_EQ(loss_of(allocate_budget(items, budget)), best);
  }
}

TEST(AccuracySearch, EndsSoonAndNearTheLimit) {
  for (int round = 0; round < 200; ++round) {
    const double slope = std::exp2(static_cast<double>(test_random()() % 100) / 10 - 5);
    const double power = 0.8 + static_cast<double>(test_random()() % 5) / 10;
    const auto harm = [&](double loss) { return slope * std::pow(loss, power); };
    AccuracySearch search(1, 1, {1e-4, 1e4});
    double best = 0;
    int tries = 0;
    for (; const std::optional<double> loss = search.next(); ++tries)
      if (search.tell(*loss, {harm(*loss), 0.02 * harm(*loss)})) best = harm(*loss);
    EXPECT_LE(tries, AccuracySearch::kMostTries);
    EXPECT_THAT(best, testing::AllOf(testing::Gt(0.5), testing::Le(1))) << slope << " " << power;
  }
}

TEST(AccuracySearch, TriesTheFinestBeforeItGivesUp) {
  AccuracySearch search(1, 1, {1e-9, 1e4});
  double last = 0;
  while (const std::optional<double> loss = search.next()) EXPECT_FALSE(search.tell(last = *loss, {2, 0}));
  EXPECT_EQ(last, 1e-9);
}

TEST(Quantizer, SpendsBitsWhereTheyMatterInAnyGraph) {
  TestGraph g;
  const Term x{&g.graph, g.graph.add_input("x", {DType::f32, {Dim::symbol("rows"), 64}})};
  const auto linear = [&](Term in, const char* name) {
    return in.apply(Linear{}, g.constant(random_weight(64, 64), name));
  };
  const Term faint = x + linear(x, "faint") * 0.01F;
  const Term loud = faint + linear(faint, "loud");
  g.output(loud + linear(loud, "last") * 0.01F);

  CpuBackend cpu(test_threads());
  const Calibration data{{{random_tensor({300, 64})}}, {{random_tensor({300, 64})}}, {random_tensor({50, 64})}};
  const Quantizer quantizer(g.graph, {.activations = Encoding::int8_activations()});
  const Menu& menu = quantizer.menu();
  const Compute compute{cpu, test_threads()};
  const Mix mix =
      menu.best_within(menu.bytes(menu.smallest()) + 2 * 64 * 64 / 8, quantizer.sensitivities(data, compute, nullptr));
  const Graph result = std::move(quantizer.run(data.samples, {&mix, 1}, compute)[0].graph);
  verify(result);
  std::map<std::string, int> bits;
  for (const Value* value : result.constants())
    if (value->type.encoding.is_integer()) bits[value->name] = value->type.encoding.bits;
  EXPECT_EQ(bits, (std::map<std::string, int>{{"faint", 4}, {"loud", 6}, {"last", 4}}));
  const Tensor input = random_tensor({20, 64});
  EXPECT_LT(relative_gap(values_of(run_as_defined(result, {input})[0]), values_of(run_as_defined(g.graph, {input})[0])),
            0.03F);
}

}  // namespace
}  // namespace planish
