#pragma once

#include <functional>

#include "base/progress.h"
#include "calib/blocks.h"
#include "calib/text_data.h"
#include "comm/group.h"
#include "runtime/executor.h"

namespace planish {

/// A value for each input of a graph.
using Sample = std::vector<Tensor>;

/// Windows of one length as one batch, for a language model.
Sample token_sample(std::span<const Window> windows);

struct Compute {
  Backend& backend;
  ThreadPool& threads;
  /// Other processes that help round_sites(). May be null.
  comm::Group* ranks = nullptr;
};

/// Means over the rows x of a tap, in f32. Those that were not asked for are empty.
struct TapStatistics {
  /// Of x'x.
  Tensor hessian;
  /// Of d'x, where d is the anchor's value in the exact walk less its value in this one.
  Tensor drift;
  /// Of |x|; and the largest.
  Tensor mean_sizes;
  Tensor peaks;
  int64_t rows = 0;
};

/// Takes samples through a model one block at a time, holding only what crosses the current cut. Weights stay mapped
/// and are released after their block, so the model need not fit in memory.
class BlockWalk {
 public:
  struct Tap {
    Value* input;
    /// It has a row for each of the input's. May be null.
    Value* anchor = nullptr;
  };

  /// One run of the current block on every sample.
  struct Pass {
    std::vector<Tap> taps;
    bool measures_sizes = false;
    /// Values to keep until the next pass, as anchors for other walks.
    Values kept;
    /// A walk that has kept the taps' anchors.
    const BlockWalk* exact = nullptr;
    /// Edits the block's graph before it runs. May be empty.
    std::function<void(Graph&)> change;
    /// Whether the next pass will be on the next block. Otherwise, and in the last block, no more is run than is
    /// needed.
    bool moves_on = true;
  };

  BlockWalk(const Graph& model, std::vector<Sample> samples, Compute compute);

  /// Gives the statistics of each tap. Advances `progress` by `work` for each sample.
  std::vector<TapStatistics> run(const Block& block, const Pass& pass, Progress& progress, uint64_t work);

  /// For each sample, the value at the current cut. There must have been one.
  std::vector<Tensor> carried() const;
  void jump_to(std::span<const Tensor> carried);

 private:
  const Graph& model_;
  std::vector<Sample> samples_;  // the model's inputs, and then the value at the cut
  std::map<const Value*, std::vector<Tensor>> kept_;
  Compute compute_;
};

}  // namespace planish
