#pragma once

#include "backends/pim/codegen/script_writer.h"

namespace planish::pim {

/// How a matrix lies in the banks. Its outputs are cut into *blocks* that fill a channel's accumulators, and its inputs
/// into *parts*, each of some *tiles* that fill a register file. A channel takes one block and part in each *pass*, and
/// the host adds up the parts. A pass has a slot of biases, and then for each tile a slot for each accumulator.
class Tiling {
 public:
  /// FP16 sums lose more with each term, so none has more than this.
  static constexpr int kMostTerms = 64;

  struct Choice {
    /// Then an input is a scalar. Otherwise lanes are inputs, and the host adds them up too.
    bool lanes_are_outputs = true;
    int accumulators = 1;
    int64_t tiles = 1;
  };
  /// Where one run of add_to() has its bursts.
  struct Job {
    int rows = 0;
    int first_input = 0;
    int first_result = 0;
  };

  Tiling(const Hardware& device, int64_t outputs, int64_t inputs, const Choice& choice);
  /// The quickest for one row. Unless it `splits`, each sum stays in one unit, however long.
  static Tiling best(const Hardware& device, int64_t outputs, int64_t inputs, bool splits);

  const Choice& choice() const { return choice_; }
  int64_t outputs_in_block() const { return int64_t{choice_.accumulators} * device_->units() * output_lanes(); }
  int64_t inputs_in_tile() const { return device_->registers * kLanes / output_lanes(); }
  int64_t inputs_in_part() const { return choice_.tiles * inputs_in_tile(); }
  int output_lanes() const { return choice_.lanes_are_outputs ? kLanes : 1; }
  int bursts_in_tile() const { return choice_.lanes_are_outputs ? 1 : device_->registers; }
  int64_t blocks() const { return blocks_; }
  int64_t parts() const { return parts_; }
  int64_t passes() const { return passes_; }
  int channels() const { return channels_; }
  int64_t columns_in_pass() const { return (1 + choice_.tiles * choice_.accumulators) * device_->registers; }
  /// Whether the units' sums are the results.
  bool finishes() const { return choice_.lanes_are_outputs && parts_ == 1; }
  /// Blocks and their parts are numbered together. Nothing for a channel that idles.
  std::optional<int64_t> item_at(int64_t pass, int channel) const;

  /// Nothing if it does not fit the units.
  std::optional<Microkernel> microkernel(int rows, bool has_relu) const;
  Job add_to(ScriptWriter& writer, const Tape& weights, int rows, bool has_relu) const;
  std::string text() const;

 private:
  const Hardware* device_;
  Choice choice_;
  int64_t blocks_;
  int64_t parts_;
  int64_t passes_;
  int channels_;
};

}  // namespace planish::pim
