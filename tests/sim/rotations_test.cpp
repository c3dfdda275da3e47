#include "backends/cpu/cpu_backend.h"
#include "sim/methods.h"
#include "support/graphs.h"

namespace planish::sim {
namespace {

TEST(SpinQuant, FoldsANormBetweenAttentionAndItsProjection) {
  constexpr int64_t kWidth = 32;
  TestGraph g;
  const Term x = g.input(random_tensor({1, 5, kWidth}));
  const auto linear = [&](Term in, const std::string& name) {
    return in.apply(Linear{}, g.constant(random_weight(kWidth, kWidth), name));
  };
  const Term gain = g.vector(kWidth);
  gain.value->name = "gain";
  const Term heads = linear(x, "q").apply(Attention{{4, 4, 0.35F}}, linear(x, "k"), linear(x, "v"));
  g.output(linear(heads.apply(RmsNorm{}, gain), "o"));

  CpuBackend backend(test_threads());
  const std::vector<Sample> samples{g.inputs};
  for (const size_t count : {0, 1}) {
    Simulation simulation(std::make_shared<MarkedModel>(mark_graph(g.graph)), {RuntimeConfig::load("default")},
                          {backend, test_threads()});
    rotate_as_fixed(simulation, {.samples = std::span(samples).first(count)});
    EXPECT_TRUE(simulation.altered_constants().contains("o"));
    EXPECT_LT(relative_gap(values_of(run_as_defined(simulation.exact(), g.inputs)[0]),
                           values_of(run_as_defined(g.graph, g.inputs)[0])),
              2e-5F);
  }
}

}  // namespace
}  // namespace planish::sim
