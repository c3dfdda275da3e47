#include "runtime/profile.h"

#include "backends/cpu/cpu_backend.h"
#include "compiler/compile.h"
#include "ops/convolution.h"
#include "support/graphs.h"

namespace planish {
namespace {

struct ProfileTest : testing::Test {
  ProfileTest() {
    const Term x = g.input(random_tensor({2, 5}));
    g.output(x + x);
    program = compile(g.graph.clone(), reference);
  }

  TestGraph g;
  ReferenceBackend reference;
  std::shared_ptr<const Program> program;
};

TEST_F(ProfileTest, EachCallIsHeldToThePeakThatBindsIt) {
  Profile profile({.float_operations_per_s = 100, .integer_operations_per_s = 400, .bytes_per_s = 10});
  profile.add(program->launches[0], 0, 4, {.float_operations = 100, .integer_operations = 1200, .bytes = 10});
  profile.add(program->launches[0], 4, 6, {.integer_operations = 400, .bytes = 20});
  const OperatorTime time = profile.operators().at(0);
  EXPECT_EQ(time.share_of_peak, (3 + 2) / 10.0);
  EXPECT_EQ(time.bound_by, "integer");
  EXPECT_EQ(time.integer_operations, 1600);
}

TEST_F(ProfileTest, WithoutPeaksARunGivesItsBytesButNoShare) {
  Profile profile({});
  Executor executor(program, test_threads());
  executor.profile_into(&profile);
  executor.run(std::array{TensorView(g.inputs[0])});
  const OperatorTime time = profile.operators().at(0);
  EXPECT_EQ(time.bytes, 3 * 10 * sizeof(float));
  EXPECT_EQ(time.share_of_peak, std::nullopt);
}

TEST_F(ProfileTest, TheTraceStopsAtItsLimitAndTheSumsGoOn) {
  Profile profile({});
  for (size_t call = 0; call < Profile::kMostCalls + 5; ++call) profile.add(program->launches[0], 0, 1, {});
  EXPECT_EQ(profile.calls().size(), Profile::kMostCalls);
  EXPECT_EQ(profile.operators().at(0).seconds, Profile::kMostCalls + 5);
}

TEST(CpuProfile, CountsTheOperationsOfADepthwiseFilter) {
  TestGraph g;
  const Conv conv{{{3, 3}, {1, 1}, {1, 1}, {0, 0, 0, 0}}, 2};
  const Term x = g.input(random_tensor({1, 2, 6, 7}));
  g.output(x.apply(conv, g.input(random_tensor({2, 1, 3, 3}))));
  CpuBackend cpu(test_threads());
  Profile profile({});
  Executor executor(compile(g.graph.clone(), cpu), test_threads());
  executor.profile_into(&profile);
  executor.run(views_of(g.inputs));
  const OperatorTime time = profile.operators().at(0);
  EXPECT_EQ(time.name, "Conv depthwise");
  EXPECT_EQ(time.float_operations, 2 * (2 * 4 * 5) * (3 * 3));
}

}  // namespace
}  // namespace planish
