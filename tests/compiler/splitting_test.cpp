#include "compiler/splitting.h"

#include <thread>

#include "comm/collective.h"
#include "comm/join.h"
#include "compiler/compile.h"
#include "support/graphs.h"

namespace planish {
namespace {

// Attention with three KV heads and a gated feed-forward layer, between the two uses of a packed table.
Graph packed_decoder() {
  const Encoding packed = Encoding::integer_weights(4);
  Graph graph;
  const Term ids{&graph, graph.add_input("input_ids", {DType::i64, {1, Dim::symbol("length")}})};
  const auto weight = [&](int64_t rows, int64_t columns) {
    return ids.with(graph.add_constant("weight", random_weight(rows, columns, packed)));
  };
  const Term table = weight(200, 96);
  Term x = table.take(0, ids);
  const Term mixed =
      x.apply(Linear{}, weight(192, 96))
          .apply(Attention{{6, 3}}, x.apply(Linear{}, weight(96, 96)), x.apply(Linear{}, weight(96, 96)));
  x = x + mixed.apply(Linear{}, weight(96, 192), x.constant(random_tensor({96})));
  const Term wide = x.apply(Linear{}, weight(300, 96)).apply(Activation{"silu"}) * x.apply(Linear{}, weight(300, 96));
  graph.add_output("logits", (x + wide.apply(Linear{}, weight(96, 300))).apply(Linear{}, table).value);
  return graph;
}

double packed_bytes(const Graph& graph) {
  double bytes = 0;
  for (const Value* value : graph.constants())
    bytes += value->type.encoding.is_packed() ? static_cast<double>(value->constant->bytes()) : 0;
  return bytes;
}

TEST(Splitting, RanksHoldEachWeightOnceAndGetTheSameResult) {
  constexpr int kRanks = 3;
  const Graph model = packed_decoder();
  const std::vector inputs{make_tensor<int64_t>(DType::i64, {1, 4}, {0, 199, -3, 64})};
  std::array<Graph, kRanks> shares;
  std::array<Tensor, kRanks> results;
  std::vector<std::thread> threads;
  threads.reserve(kRanks);
  for (int rank = 0; rank < kRanks; ++rank) {
    threads.emplace_back([&, rank] {
      ReferenceBackend backend;
      ThreadPool pool(1);
      shares[rank] = split_across(comm::join_threads("splitting", rank, kRanks), model);
      results[rank] = run_once(shares[rank].clone(), inputs, backend, pool)[0];
    });
  }
  for (std::thread& thread : threads) thread.join();

  double held = 0;
  for (int rank = 0; rank < kRanks; ++rank) {
    EXPECT_EQ(values_of(results[rank]), values_of(run_as_defined(model, inputs)[0]));
    EXPECT_NEAR(packed_bytes(shares[rank]) / packed_bytes(model), 1.0 / kRanks, 0.03);
    // The table, four in the layer, and the logits.
    EXPECT_EQ(
        std::ranges::count(shares[rank].nodes(), Collective::kName, [](const Node& node) { return node.op.name(); }),
        6);
    held += packed_bytes(shares[rank]);
  }
  EXPECT_EQ(held, packed_bytes(model));
}

}  // namespace
}  // namespace planish
