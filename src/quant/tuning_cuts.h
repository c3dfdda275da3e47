#pragma once

#include "calib/block_walk.h"
#include "quant/tuning_learner.h"

namespace planish {

/// A model as blocks whose cuts hold the same numbers, but for rounding, before and after it is quantized.
class TuningCuts {
 public:
  /// It refers to `model`, whose constants may be replaced meanwhile.
  explicit TuningCuts(const Graph& model);

  /// 0 if the model has no weights, or no output that can be compared.
  size_t blocks() const { return blocks_.size(); }
  TuningLoss final_loss() const { return loss_; }
  /// The blocks from `first` up to `end`. It takes the model's inputs, and then the cut before `first`, if there is
  /// one. It gives the cut before `end`, or the outputs that the last block makes.
  Graph graph(size_t first, size_t end) const;
  /// Whether this and `other` have equally many outputs and, `by_block`, cut at values of the same shapes.
  bool matches(const TuningCuts& other, bool by_block) const;
  /// If only outputs that are not compared depend on some weights. `work` names what then leaves those as they are.
  void warn_of_weights_left_out(std::string_view work) const;

  // Estimates for one sample, of which only the shapes matter.
  uint64_t cut_bytes(const Sample& sample) const;
  /// What a backward pass keeps of a block.
  uint64_t activation_bytes(size_t block, const Sample& sample) const;
  /// The ends of runs of blocks, each of which keeps at most `bytes`, or is one block.
  std::vector<size_t> ends_within(uint64_t bytes, const Sample& sample) const;
  /// In the block's products.
  int64_t weights_in(size_t block) const { return blocks_[block].weights; }

 private:
  struct Entry {
    Value* input = nullptr;
    int64_t weights = 0;
    std::vector<Shape> results;
  };

  uint64_t bytes_of(const Shape& shape, const Sample& sample) const;

  const Graph& model_;
  std::vector<Entry> blocks_;
  std::vector<Output> outputs_;
  TuningLoss loss_;
};

}  // namespace planish
