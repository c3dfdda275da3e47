#pragma once

#include "sim/simulation.h"

namespace planish::sim {

/// How far a simulation's outputs are from the float model's on a few samples: the KL divergence for a language model,
/// and otherwise the RMS of the relative errors.
class OutputDistance {
 public:
  OutputDistance(Simulation& simulation, std::span<const Sample> samples);

  bool is_divergence() const { return is_divergence_; }
  /// Infinite if the outputs are not finite.
  double operator()(Simulation& simulation, const Simulation::Choice& choice = Simulation::everything) const;

 private:
  Graph compared_part(const Graph& graph) const;

  bool is_divergence_;
  std::vector<Sample> samples_;           // each with the float model's outputs behind it
  std::shared_ptr<const Program> exact_;  // which keeps the float weights packed
};

/// As a Metric. It is squared where that makes the harm of separate layers add up.
inline auto closeness(const OutputDistance& distance) {
  return
      [&distance](Simulation& simulation) { return -std::pow(distance(simulation), distance.is_divergence() ? 1 : 2); };
}

}  // namespace planish::sim
