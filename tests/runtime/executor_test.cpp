#include "backends/cpu/cpu_backend.h"
#include "base/system.h"
#include "compiler/compile.h"
#include "ops/selection.h"
#include "support/graphs.h"

namespace planish {
namespace {

struct CountedCopy : ViewOperator {
  static constexpr std::string_view kName = "CountedCopy";
  static constexpr OpTraits kTraits{};
  int* inferences;

  TensorType infer(OperandTypes in) const {
    ++*inferences;
    return {in[0]->dtype, in[0]->shape};
  }
};

Tensor integers(const Index& values) { return make_tensor(DType::i64, {std::ssize(values)}, values); }

Views run_on(Executor& executor, const std::vector<Tensor>& inputs) {
  return executor.run(std::vector<TensorView>(inputs.begin(), inputs.end()));
}

TEST(Executor, InfersShapesOnlyForNewOnes) {
  int inferences = 0;
  Graph graph;
  graph.add_output("y",
                   graph.add(CountedCopy{{}, &inferences}, {graph.add_input("x", {DType::f32, {Dim::symbol("n")}})}));
  ReferenceBackend reference;
  Executor executor(compile(std::move(graph), reference), test_threads());
  inferences = 0;
  for (const int64_t length : {3, 3, 3, 4, 4}) EXPECT_EQ(run_on(executor, {random_tensor({length})})[0].size(), length);
  EXPECT_EQ(inferences, 2);
}

TEST(Executor, SeesShapesChangeWithContentsAlone) {
  TestGraph g;
  const Term x = g.input(floats({4}, {1, 0, 2, 0}));
  g.output(x.slice(0, 0, g.input(integers({1}))));
  g.output(x.apply(NonZero{}));
  g.output(x.scalar(0).apply(Range{}, x.take(0, x.integer(0)), x.scalar(1)));
  CpuBackend backend(test_threads());
  Executor executor(compile(g.graph.clone(), backend), test_threads());
  const auto sizes = [&](const std::vector<Tensor>& inputs) {
    Index found;
    for (const TensorView& result : run_on(executor, inputs)) found.push_back(result.size());
    return found;
  };
  EXPECT_THAT(sizes(g.inputs), ElementsAre(1, 2, 1));
  EXPECT_THAT(sizes({floats({4}, {5, 1, 2, 0}), integers({3})}), ElementsAre(3, 3, 5));
  EXPECT_THAT(error_of([&] { sizes({floats({4}, {INFINITY, 0, 0, 0}), integers({2})}); }), HasSubstr("no end"));
  EXPECT_THAT(sizes(g.inputs), ElementsAre(1, 2, 1));
}

// The system would promise the memory, and end the process once it was used.
TEST(Executor, RefusesToPassTheMemoryLimit) {
  const int64_t floats_in_memory = static_cast<int64_t>(memory_limit() / sizeof(float));
  CpuBackend backend(test_threads());
  const auto error = [&](const TestGraph& g) {
    return error_of([&] { run_once(g.graph.clone(), g.inputs, backend, test_threads()); });
  };
  TestGraph planned;
  const Term x = planned.input(floats({1}, {1}));
  planned.output(-x.expand(x.integers({floats_in_memory / 3 * 2})));
  EXPECT_THAT(error(planned), HasSubstr("out of memory"));

  TestGraph late;
  const Term y = late.input(floats({1}, {1}));
  late.output(y.expand(late.input(integers({floats_in_memory + 1}))));
  EXPECT_THAT(error(late), HasSubstr("out of memory"));

  TestGraph widened;
  const Term column = widened.input(Tensor(DType::i8, {1 << 16, 1}));
  widened.output(column + widened.input(Tensor(DType::i8, {floats_in_memory >> 16})));
  EXPECT_THAT(error(widened), HasSubstr("out of memory"));
}

}  // namespace
}  // namespace planish
