#pragma once

#include "base/progress.h"
#include "calib/blocks.h"
#include "calib/text_data.h"
#include "runtime/executor.h"

namespace planish {

/// A value for each input of a graph.
using Sample = std::vector<Tensor>;

/// Windows of one length as one batch, for a language model.
Sample token_sample(std::span<const Window> windows);

struct Compute {
  Backend& backend;
  ThreadPool& threads;
};

/// Takes samples through a model one block at a time, holding only what crosses the current cut. Weights stay mapped
/// and are released after their block, so the model need not fit in memory.
class BlockWalk {
 public:
  BlockWalk(const Graph& model, std::vector<Sample> samples, Compute compute);

  /// Runs the next block. For each tap, returns the mean of x'x over its rows x, as f32 [width, width].
  /// The last block is run only as far as its taps. Advances `progress` by `work` for each sample.
  std::vector<Tensor> advance(const Block& block, const Values& taps, Progress& progress, uint64_t work);

 private:
  const Graph& model_;
  std::vector<Sample> samples_;  // the model's inputs, and then the value at the cut
  Compute compute_;
};

}  // namespace planish
