#pragma once

#include "sim/output_distance.h"

namespace planish::sim {

struct TensorFindings {
  std::string name;
  bool is_weight = false;
  std::string type;
  /// OutputDistance with only this rounded, and with all but this.
  double alone = 0;
  std::optional<double> without;
  /// What it held, and what its grid spans.
  Range seen;
  Range spanned;
  /// The RMS of its rounding errors over that of its numbers.
  double error = 0;
  /// For an activation: the same for all that has gone wrong on the way to it.
  std::optional<double> drift;
  /// The shares of equal stretches of `seen`.
  std::vector<double> histogram;
};

struct Analysis {
  bool is_divergence = false;
  /// OutputDistance.
  double weights_only = 0;
  double activations_only = 0;
  double everything = 0;
  /// Of each enabled quantizer but those of single numbers, in the model's order.
  std::vector<TensorFindings> tensors;
};

/// The simulation must have been calibrated with histograms.
Analysis analyze(Simulation& simulation, std::span<const Sample> probes, bool leaves_each_out);

/// What each activation that has a quantizer holds in one run, before it is rounded.
std::map<std::string, Tensor> layer_outputs(Simulation& simulation, Views inputs, const Simulation::Choice& choice);

}  // namespace planish::sim
