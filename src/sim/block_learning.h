#pragma once

#include "quant/tuning_learner.h"
#include "sim/methods.h"

namespace planish::sim {

/// Hands out what is learned, as inputs of a graph. All of it starts as zeros.
class Variables {
 public:
  explicit Variables(Graph& graph) : graph_(graph) {}

  Term next(const Index& shape);
  Term constant(const Tensor& tensor) const { return Term{&graph_}.constant(tensor); }
  int64_t size() const { return ports.empty() ? 0 : ports.back().first + ports.back().size; }

  std::vector<Tunables::Port> ports;

 private:
  Graph& graph_;
};

/// A block's constants as formulas over Variables, by name.
struct Proposal {
  struct Rounded {
    Term numbers;
    /// Without values if the grid stays.
    Term scales, zero_points;
  };
  std::map<std::string, Rounded> rounded;
  /// Float constants that change so that the block's results do not.
  std::map<std::string, Term> changed;
};

struct BlockLearning {
  std::string label;
  TuningLoss loss;
  /// Adam's highest.
  float rate;
  /// `weights` are those of the block that may be fitted. A final proposal must lie on its grids.
  std::function<Proposal(const Graph& block, std::span<TensorQuantizer* const> weights, Variables&, bool is_final)>
      propose;
  /// Adds to the gradient, given the share of the steps that is done. May be empty.
  std::function<void(double done, const Tensor& variables, const Tensor& gradient)> regularize;
};

/// Block by block, with inputs from the rounded blocks before it and the float model's results as targets. Activations
/// are not rounded meanwhile. A block that would come out worse stays as it was.
void learn_by_block(Simulation& simulation, const MethodSettings& settings, const BlockLearning& learning);

}  // namespace planish::sim
