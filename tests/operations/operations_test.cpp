// The public C++ API. tests/python holds each operator to its formula.

#include <thread>

#include "planish/ops.h"
#include "support/graphs.h"

namespace planish::ops {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

TEST(Operations, AGraphTakesParamsAndViews) {
  Builder graph("block");
  const std::string x = graph.add_input("x");
  graph.reshape(x, [](const Index& shape) { return Index{shape[0] / 2, 2}; }, "rows");
  const Node product = graph.add_node({"rows", graph.add_input("w")}, LinearParam{.has_bias = false});
  graph.mark_output(graph.add_node({product.get_output(0)}, ActivationParam{ACTIVATION_RELU}).get_output(0));
  const Operation block = graph.build();
  const Tensor w = floats({1, 2}, {1, -1});
  EXPECT_THAT(values_of(block.forward({floats({4}, {3, 1, 1, 3}), w})[0]), ElementsAre(2, 0));
  EXPECT_THAT(values_of(block.forward({floats({2}, {9, 1}), w})[0]), ElementsAre(8));
  EXPECT_EQ(run_time_stats("block").size(), 2);
  EXPECT_THROW(product.get_output(1), std::out_of_range);
  EXPECT_THAT([&] { block.forward({floats({2}, {9, 1}), floats({1, 1}, {1})}); },
              ThrowsMessage<UsageError>(HasSubstr("block, node 0, LinearOperation: the input 'w' is f32[1, 1]")));
}

TEST(Operations, AValueThatItsEnumLacksIsRefused) {
  EXPECT_THAT([] { Operation(ActivationParam{static_cast<ActivationType>(77)}); },
              ThrowsMessage<UsageError>(HasSubstr("activation_type is 77")));
}

TEST(Operations, ASparseWeightGivesTheDenseProduct) {
  for (const int64_t depth : {1, 6, 33, 256, 301}) {
    const Tensor w = converted(random_tensor({5, depth}, 60), DType::i8);
    for (int64_t at = 0; at < w.size(); ++at)
      if ((at % depth + at / depth) % 4 < 2) w.values<int8_t>()[at] = 0;
    const auto [values, places] = compress_sparse(w);
    const Tensor x = converted(random_tensor({3, depth}, 60), DType::i8);
    const Tensor bias(DType::i32, {5});
    const Tensor scales = floats({5}, std::vector(5, 1e-3F));
    const Operation sparse = LinearSparseParam{};
    EXPECT_EQ(values_of(sparse.forward({x, values, bias, scales, places})[0]),
              values_of(sparse.forward({x, w, bias, scales, x})[0]));
  }
}

TEST(Operations, ThreadsAreRanks) {
  constexpr int kRanks = 3;
  // The second is too long to travel with its label, and does not divide.
  for (const int64_t count : {5, 40'001}) {
    std::array<Tensor, kRanks> sums;
    std::vector<std::thread> threads;
    threads.reserve(kRanks);
    for (int rank = 0; rank < kRanks; ++rank) {
      threads.emplace_back([&, rank] {
        const Operation reduce = AllReduceParam{.rank = rank, .rank_size = kRanks, .comm_mode = COMM_MULTI_THREAD};
        sums[rank] = reduce.forward({floats({count}, std::vector(count, 1.0F + static_cast<float>(rank)))})[0];
      });
    }
    for (std::thread& thread : threads) thread.join();
    for (const Tensor& sum : sums) EXPECT_EQ(values_of(sum), std::vector(count, 6.0F));
  }
}

}  // namespace
}  // namespace planish::ops
