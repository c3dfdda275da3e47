#pragma once

#include "sim/simulation.h"

namespace planish::sim {

/// Nothing for a side that stays floats.
struct Precision {
  std::optional<NumberType> activations;
  std::optional<NumberType> weights;

  /// "int8 activations, int4 weights"
  std::string text() const;
};

/// Higher is better.
using Metric = std::function<double(Simulation&)>;

struct MixedPrecision {
  std::vector<Precision> candidates;
  /// Ranks the groups, each rounded alone; it may be cheaper than `judge`.
  Metric rank;
  Metric judge;
  /// The least score that will do. Without one, every step is judged, and all are taken.
  std::optional<double> least_score;
};

/// One step from the costliest candidate everywhere, which is the first point, towards the cheapest.
struct ParetoPoint {
  /// The first quantizer of the group that was lowered.
  std::string group;
  Precision precision;
  /// The bit operations that are left, as a share of the first point's.
  double cost = 1;
  /// Only where the search looked.
  std::optional<double> score;
  bool is_taken = false;
};

/// Leaves a calibrated simulation at the last point that is taken. If even the first is too poor, none is taken, and it
/// is left there. A group is an activation with the weights that multiply it.
std::vector<ParetoPoint> choose_precisions(Simulation& simulation, const MixedPrecision& settings);

}  // namespace planish::sim
