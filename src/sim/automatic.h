#pragma once

#include "sim/methods.h"
#include "sim/mixed_precision.h"

namespace planish::sim {

struct Attempt {
  std::string method;
  /// Absent if it was undone.
  std::optional<double> score;
};

struct AutomaticOutcome {
  std::vector<Attempt> attempts;
  /// Empty unless it came to mixing precisions.
  std::vector<ParetoPoint> pareto;
  bool is_met = false;
};

/// Tries ever dearer methods until `judge` gives `least_score`, and at last spares the layers that suffer most. A
/// method is kept only if it brings the outputs closer to the float model's on `probes`, which calibration should not
/// see.
AutomaticOutcome quantize_automatically(Simulation& simulation, const MethodSettings& settings,
                                        std::span<const Sample> probes, const Metric& judge, double least_score);

}  // namespace planish::sim
