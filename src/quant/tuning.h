#pragma once

#include <functional>
#include <map>

#include "calib/block_walk.h"

namespace planish {

struct TuningSettings {
  /// Each step learns from one sample, and none serves more than twice. A stage with no steps is left out.
  struct Stage {
    int64_t steps;
    /// The most different samples that it learns from. The activations at a cut are held for all of them.
    int64_t samples;
    /// The most that a step changes a number, roughly, as a share of it. End to end that holds for a loss of 1 or
    /// more, and falls with the root of a lower one.
    float rate;
  };

  /// For each run of `blocks_together` blocks but the model's last block.
  Stage by_block{32, 32, 4e-3F};
  int64_t blocks_together = 2;
  Stage end_to_end{256, 256, 2e-3F};
  /// So many samples, but at most half, are never learned from, and decide whether a stage's result is kept.
  int64_t held_out = 8;
  /// End to end, a model whose activations take more than this goes in parts, which are computed twice.
  uint64_t activation_bytes = 1'500'000'000;
  /// Whether the weights of products that are in f32 are learned whole.
  bool learns_floats = false;
};

/// All that was learned so far, as a few small tensors. With the same graphs, samples and settings as before, tune()
/// goes on from it to the same bytes.
using TuningState = std::map<std::string, Tensor>;

struct TuningHooks {
  /// Empty to start afresh.
  TuningState resumed;
  /// Called after each run of blocks, and every `steps_between_saves` steps end to end. May be empty.
  std::function<void(const TuningState&)> save;
  int64_t steps_between_saves = 16;
};

/// On the held-out samples: KL for a language model, and otherwise the relative squared error of the outputs.
struct TuningOutcome {
  double loss_before = 0;
  double loss_after = 0;
};

/// Learns the continuous numbers of `quantized` so that it comes closer to `source`, the SitedModel's graph: gains,
/// biases, the factors of inputs, VPTQ's centroids, and the scales of each row of other packed weights.
/// No code and no size changes. What has no gradient stays as it is, with a warning; nothing is returned if the model
/// cannot be tuned at all. After Ctrl-C, `quantized` is sound but half tuned.
std::optional<TuningOutcome> tune(Graph& quantized, const Graph& source, const std::vector<Sample>& samples,
                                  const TuningSettings& settings, Compute compute, const TuningHooks& hooks = {});

struct TuningCost {
  /// It takes about as long as running the float model on so many samples.
  double sample_passes = 0;
  /// Beside the quantized weights, their packed copy and one block of the source.
  uint64_t bytes = 0;
};

/// For `count` samples like `sample`. Neither it nor the constants of `quantized` need any data.
TuningCost tuning_cost(const Graph& quantized, const Sample& sample, int64_t count, const TuningSettings& settings);

}  // namespace planish
