#include "compiler/compile.h"

#include "compiler/paging.h"
#include "support/graphs.h"

namespace planish {
namespace {

TEST(Compile, FoldsConstantsAndMarksFallbacks) {
  TestGraph g;
  const Term x = g.input(floats({2}, {1, 2}));
  g.output(x + x.scalar(4).call("Sqrt") * 5);
  ReferenceBackend reference;
  const auto program = compile(g.graph.clone(), reference);
  ASSERT_EQ(program->launches.size(), 1);
  EXPECT_TRUE(program->launches[0].is_fallback);
  EXPECT_THAT(values_of(run_as_defined(g.graph, g.inputs)[0]), ElementsAre(11, 12));
}

TEST(Compile, NeedsNoMoreBuffersForMoreLayers) {
  ReferenceBackend reference;
  EXPECT_EQ(compile(tiny_language_model(6), reference)->buffers.size(),
            compile(tiny_language_model(2), reference)->buffers.size());
}

// Views, reused operands and early outputs are where a memory plan goes wrong.
TEST(Compile, SharedBuffersNeverChangeAResult) {
  for (int round = 0; round < 50; ++round) {
    TestGraph g;
    std::vector<std::pair<Term, float>> made{{g.input(floats({1}, {0.5})), 0.5F}};
    std::vector<float> expected;
    for (int step = 0; step < 30; ++step) {
      const auto [a, a_value] = made[test_random()() % made.size()];
      const auto [b, b_value] = made[test_random()() % made.size()];
      const auto kind = test_random()() % 3;
      made.push_back(kind == 0   ? std::pair{a + b, a_value + b_value}
                     : kind == 1 ? std::pair{a * 0.75F, a_value * 0.75F}
                                 : std::pair{a.reshape({1}), a_value});
      if (step % 7 != 1) continue;
      g.output(made.back().first);
      expected.push_back(made.back().second);
    }
    const std::vector<Tensor> results = run_as_defined(g.graph, g.inputs);
    for (size_t index = 0; index < expected.size(); ++index) EXPECT_EQ(values_of(results[index])[0], expected[index]);
  }
}

TEST(Paging, GivesEachAttentionPagesAndTheHeadOnlyWantedRows) {
  const Graph paged = paged_for_generation(tiny_language_model(3));
  verify(paged);
  EXPECT_EQ(paged.inputs().size(), kPagedFirstPages + 3);
  EXPECT_EQ(paged.outputs()[0].value->producer->inputs[0]->shape()[1], Dim::symbol("rows"));
}

}  // namespace
}  // namespace planish
