#pragma once

#include <cmath>

#include "backends/pim/codegen/tiling.h"
#include "backends/pim/timeline.h"
#include "ir/encoded_tensor.h"

namespace planish::pim {

/// The weights of Linear nodes that read one input, stacked into one matrix of FP16 in the banks.
class Matrix {
 public:
  struct Layer {
    Constant weight;
    Constant bias;  ///< May be null.

    auto operator<=>(const Layer&) const = default;
  };

  Matrix(Simulator& simulator, std::vector<Layer> layers, bool splits);

  const Tiling& tiling() const { return tiling_; }
  int64_t outputs() const { return outputs_; }
  int64_t inputs() const { return inputs_; }
  HostWork host_work(int64_t rows) const;
  /// Why FP16 might fail on these rows, or null.
  const char* hazard(const TensorView& x);

  /// Puts it into the banks, unless it is there. Until then, tape() serves only for estimates.
  void load(Timeline& timeline);
  const Tape& tape() const { return tape_; }
  /// `x` holds the job's rows.
  void feed(const Tiling::Job& job, const float* x, int channel, Half* bursts) const;
  /// Adds the channel's part to the job's rows of `sums`, which have all the layers' outputs.
  void collect(const Tiling::Job& job, int channel, const Half* bursts, float* sums) const;

 private:
  struct Range {
    float largest_weight = 0;
    /// The least of the layers' largest weights, but for layers of zeros.
    float faintest_layer = INFINITY;
    /// Of the magnitudes of the weights in one FP16 sum.
    float largest_sum = 0;
    float largest_bias = 0;
  };

  /// Calls `take(output, weights, bias)` for the outputs from `first` to `end`.
  void decode(int64_t first, int64_t end,
              const std::function<void(int64_t, std::span<const float>, float)>& take) const;
  Range survey() const;
  void store_item(int64_t item, const Half* weights, int64_t stride, const Half* biases);

  Simulator& simulator_;
  std::vector<Layer> layers_;
  std::vector<float> biases_;
  int64_t outputs_;
  int64_t inputs_;
  Tiling tiling_;
  std::optional<Range> range_;
  Tape tape_;
  bool is_loaded_ = false;
};

}  // namespace planish::pim
