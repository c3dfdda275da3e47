#pragma once

#include "base/thread_pool.h"
#include "ir/graph.h"
#include "quant/work_folder.h"

namespace planish {

/// Hadamard rotations that need no node, since only weights write and read what they turn: the values of an attention,
/// head by head, and a residual stream that has only RMS norms. A tied table rules out the latter, because the last
/// norm's gain would have to go into one of its two uses.
class FoldedRotations {
 public:
  /// Channels that turn together, in runs of `period`: the columns of some constants, and the rows of others.
  struct Basis {
    int64_t period;
    Values by_column;
    Values by_row;
    /// For a weight, the gain of the norm before it.
    std::map<const Value*, Value*> gains;
  };

  FoldedRotations() = default;
  /// Needs no weights' values. Nothing that touches a weight which `is_spared` is turned.
  FoldedRotations(const Graph& model, const std::function<bool(const Value&)>& is_spared);

  /// Once the gains are in the weights, any rotation of one of them leaves the model as it is.
  const std::vector<Basis>& bases() const { return bases_; }
  /// Of the constants that change.
  uint64_t bytes() const;
  /// Gives those constants new numbers of their old type, with which the model computes what it did. Call it once.
  /// Without a folder they stay in memory.
  void apply(ThreadPool& threads, const WorkFolder* folder) const;

 private:
  /// Channels get random signs that repeat after `period`, and are then turned in the largest blocks that divide it.
  struct Change {
    int64_t column_period = 0;
    int64_t row_period = 0;
    /// Of the norm before it, which goes into the columns first.
    Constant gain;
    bool becomes_ones = false;
  };
  class Tracer;

  static Tensor changed(const EncodedTensor& source, const Change& change, ThreadPool& threads);

  std::vector<std::pair<Value*, Change>> changes_;
  std::vector<Basis> bases_;
};

}  // namespace planish
