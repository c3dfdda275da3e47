#pragma once

#include <unordered_set>

#include "backends/cuda/device_weights.h"
#include "ir/graph.h"

namespace planish::cuda {

/// Which weights of a graph go to the card. Products take the room in their order, so the first layers run there and
/// the rest on the host. Tables come last, since the host reads a few rows as quickly.
class Admission {
 public:
  std::unordered_set<const EncodedTensor*> products;
  std::unordered_set<const EncodedTensor*> tables;
  /// Of the products' weights.
  uint64_t bytes_admitted = 0;
  uint64_t bytes_refused = 0;
  uint64_t bytes_of_state = 0;

  /// Each paged attention node takes room for `context` tokens.
  Admission(const Graph& graph, Gpu& gpu, const DeviceWeights& weights, uint64_t room, int64_t context);

  /// For a constant that only the optimized graph shows to be read on the card. False if no room is left for it.
  bool admit_other(const Constant& constant);

 private:
  bool take(uint64_t bytes);

  const DeviceWeights& weights_;
  uint64_t room_;
  std::unordered_set<const EncodedTensor*> others_;
};

}  // namespace planish::cuda
