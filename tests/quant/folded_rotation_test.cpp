#include "quant/folded_rotation.h"

#include "support/graphs.h"

namespace planish {
namespace {

// Gives the names of the weights that changed.
std::vector<std::string> rotate_and_compare(const Graph& model, const Tensor& input, const std::string& spared = "-") {
  const Graph turned = model.clone();
  FoldedRotations(turned, [&](const Value& weight) { return weight.name == spared; }).apply(test_threads(), nullptr);
  verify(turned);
  EXPECT_LT(relative_gap(values_of(run_as_defined(turned, {input})[0]), values_of(run_as_defined(model, {input})[0])),
            2e-5F);
  std::vector<std::string> names;
  const Values before = model.constants();
  for (size_t index = 0; const Value* after : turned.constants())
    if (after->constant != before[index++]->constant && !after->name.empty()) names.push_back(after->name);
  return names;
}

TEST(FoldedRotations, TurnTheStreamAndTheValues) {
  EXPECT_THAT(rotate_and_compare(tiny_language_model(1, 0, false), random_ids(2, 9)),
              testing::UnorderedElementsAre("table", "q0", "k0", "v0", "o0", "up0", "down0", "head"));
}

TEST(FoldedRotations, LeaveTheStreamOfATiedOrSparedTable) {
  EXPECT_THAT(rotate_and_compare(tiny_language_model(1), random_ids(2, 9)), testing::UnorderedElementsAre("v0", "o0"));
  EXPECT_THAT(rotate_and_compare(tiny_language_model(1, 0, false), random_ids(2, 9), "table"),
              testing::UnorderedElementsAre("v0", "o0"));
}

TEST(FoldedRotations, StopAtAnythingThatSeesTheChannels) {
  for (int obstacle = 0; obstacle < 5; ++obstacle) {
    TestGraph g;
    const Term x =
        g.input(random_tensor({3, 16})).apply(Linear{}, g.constant(random_weight(16, 16), "in"), g.vector(16));
    const auto normed = [&](Term in) { return in.apply(RmsNorm{}, g.vector(16)); };
    const std::array<std::function<Term()>, 5> ways{
        [&] { return normed(x * 2.0F + x); }, [&] { return normed(x) + x; }, [&] { return normed(x * g.vector(16)); },
        [&] { return normed(x + g.vector(16)); }, [&] { return normed(x.apply(Activation{"relu"}) + x); }};
    g.output(ways.at(obstacle)().apply(Linear{}, g.constant(random_weight(5, 16), "out")));
    EXPECT_EQ(rotate_and_compare(g.graph, g.inputs[0]).size(), obstacle == 0 ? 2 : 0) << obstacle;
  }
}

}  // namespace
}  // namespace planish
