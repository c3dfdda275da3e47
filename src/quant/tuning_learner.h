#pragma once

#include "calib/block_walk.h"
#include "quant/tuning_tunables.h"

namespace planish {

enum class TuningLoss : uint8_t {
  /// KL from the target's logits, for each row.
  divergence,
  /// The squared error of each row, or image, as a share of its target's.
  relative_error,
  /// The squared error, summed over the channels and averaged over all else.
  squared_error,
};

/// The mean loss of a graph's outputs. It takes the graph's inputs and then a target for each output.
Graph loss_graph(Graph graph, TuningLoss loss);

/// Finds the gradient of a loss with respect to some changes, through a chain of graphs. Each takes the inputs of the
/// model and then what the one before gave, if anything. Only one of them holds its activations at a time, so each but
/// the last runs twice.
class GradientChain {
 public:
  /// Adds inputs for the changes to a graph, as Tunables::attach() does.
  using Attach = std::function<std::vector<Tunables::Port>(Graph&)>;

  /// Throws NoGradient.
  GradientChain(std::vector<Graph> links, const Attach& attach, TuningLoss loss, Compute compute);

  /// `inputs` are those of the first graph, and `targets` are for the outputs of the last.
  Tensor gradient(const Sample& inputs, Views targets, const Tensor& changes);

 private:
  struct Link {
    std::shared_ptr<const Program> forward;  // null for the last
    std::shared_ptr<const Program> backward;
    std::vector<Tunables::Port> ports;
  };

  std::vector<Link> links_;
  size_t model_inputs_;
  Compute compute_;
  std::optional<Executor> executor_;  // of the latest backward pass, whose memory a lone link keeps
};

/// Adam, at a rate that rises briefly and then falls to nothing.
class Descent {
 public:
  Descent(float rate, int64_t steps, Compute compute);

  /// Zeros: the changes, and Adam's two running means.
  static std::vector<Tensor> start(int64_t size);
  /// `step` counts from 0. A gradient that is not finite is left out.
  void take_step(int64_t step, const Tensor& gradient, std::vector<Tensor>& state);

 private:
  float rate_;
  int64_t steps_;
  Executor adam_;
};

}  // namespace planish
