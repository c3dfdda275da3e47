#pragma once

#include "ir/op.h"

namespace planish {

class Profile;

/// Runs a graph, as planish's Executor or another runtime does. Inputs and results are in the graph's order.
class Runner {
 public:
  virtual ~Runner() = default;
  /// The results last until the next run.
  virtual Views run(Views inputs) = 0;
  /// For results that must outlast that.
  virtual std::vector<Tensor> run_and_keep(Views inputs) {
    std::vector<Tensor> results;
    for (const TensorView& result : run(inputs)) results.push_back(result.copy());
    return results;
  }
  /// Null stops profiling.
  virtual void profile_into(Profile* /*profile*/) {}
};

inline std::vector<TensorView> views_of(const std::vector<Tensor>& tensors) {
  return std::vector<TensorView>(tensors.begin(), tensors.end());
}

}  // namespace planish
