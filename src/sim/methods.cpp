#include "sim/methods.h"

namespace planish::sim {

std::vector<TensorQuantizer*> MethodSettings::weights_of(Simulation& simulation) const {
  std::vector<TensorQuantizer*> weights = simulation.product_weights();
  std::erase_if(weights,
                [&](const TensorQuantizer* one) { return one->grid.type.floats || skipped.contains(one->name()); });
  return weights;
}

const Method* Method::named(std::string_view name) {
  const auto* found = std::ranges::find(kMethods, name, &Method::name);
  return found == kMethods.end() ? nullptr : found;
}

void Method::run(Simulation& simulation, const MethodSettings& settings) const {
  constexpr int64_t kMostCandidates = 1000;
  if (needs_samples && settings.samples.empty()) fail<UsageError>("{} needs samples to calibrate on. Give some.", name);
  if (settings.steps < 1 || settings.steps > kMostLearningSteps || settings.candidates < 1 ||
      settings.candidates > kMostCandidates)
    fail<UsageError>("{} takes 1 to {} steps, and 1 to {} candidates.", name, kMostLearningSteps, kMostCandidates);
  if (needs_samples && settings.weights_of(simulation).empty())
    return warn(fmt::format("{} has no integer weights to work on", name));
  Simulation changed = simulation;
  apply(changed, settings);
  simulation = std::move(changed);
}

}  // namespace planish::sim
