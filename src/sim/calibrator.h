#pragma once

#include "sim/simulation.h"

namespace planish::sim {

/// Finds the grids of all quantizers that are enabled and not frozen. Activations are observed unrounded, behind
/// rounded weights, and no sample is kept.
class Calibrator {
 public:
  explicit Calibrator(Simulation& simulation, bool keeps_histograms = false);

  /// Throws if an activation is NaN.
  Views run(Views inputs);
  /// Until then the activations' quantizers are as they were. A mask, whose range no grid can span, is disabled if
  /// `spares_masks` or it is infinite; otherwise that is only said. So it is with scores beside far larger numbers.
  void finish(bool spares_masks);

 private:
  std::set<const TensorQuantizer*> masks();
  void spare_scores(bool disables);
  void keep_biases_in_range();

  Simulation& simulation_;
  std::map<std::string, RangeObserver> observers_;  // by the names of quantizers
  std::optional<Executor> executor_;
  int64_t runs_ = 0;
};

/// Spares masks.
void calibrate(Simulation& simulation, std::span<const Sample> samples, bool keeps_histograms = false);

}  // namespace planish::sim
