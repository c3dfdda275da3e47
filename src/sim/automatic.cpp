#include "sim/automatic.h"

#include "sim/calibrator.h"
#include "sim/output_distance.h"

namespace planish::sim {
namespace {

// Those of the narrowest quantizers.
Precision narrowest(Simulation& simulation) {
  Precision found;
  for (const TensorQuantizer& one : simulation.quantizers()) {
    std::optional<NumberType>& side = one.is_parameter() ? found.weights : found.activations;
    if (one.is_enabled && (!side || one.grid.type.bits < side->bits)) side = one.grid.type;
  }
  return found;
}

void set_activation_rule(Simulation& simulation, const RangeRule& rule) {
  for (TensorQuantizer& one : simulation.quantizers()) {
    if (simulation.is_constant(one) || one.is_frozen) continue;
    one.rule = rule;
    one.refit();
  }
}

}  // namespace

AutomaticOutcome quantize_automatically(Simulation& simulation, const MethodSettings& settings,
                                        std::span<const Sample> probes, const Metric& judge, double least_score) {
  const OutputDistance distance(simulation, probes);
  AutomaticOutcome outcome;
  double nearest = INFINITY;
  const auto attempt = [&](const std::string& name, const std::function<void()>& change) {
    if (outcome.is_met) return;
    const Simulation before = simulation;
    change();
    const double now = distance(simulation);
    if (!outcome.attempts.empty() && !(now < nearest)) {
      simulation = before;
      note(fmt::format("{} brings the outputs no closer.", name));
      return outcome.attempts.push_back({name});
    }
    nearest = now;
    outcome.attempts.push_back({name, judge(simulation)});
    outcome.is_met = outcome.attempts.back().score >= least_score;
    note(fmt::format("{} scores {:.4g}, and {:.4g} is needed.", name, *outcome.attempts.back().score, least_score));
  };
  const auto with_methods = [&](std::initializer_list<std::string_view> names) {
    for (const std::string_view name : names) Method::named(name)->run(simulation, settings);
    calibrate(simulation, settings.samples, true);
  };

  attempt("nearest", [&] { with_methods({}); });
  const Precision given = narrowest(simulation);
  for (const char* rule : {"sqnr", "percentile:99.99"})
    if (given.activations) attempt(rule, [&] { set_activation_rule(simulation, RangeRule::parse(rule)); });
  if (!distance.is_divergence()) attempt("cle", [&] { with_methods({"cle", "bias-absorption"}); });
  if (given.weights) attempt("gptq", [&] { with_methods({"gptq"}); });
  if (outcome.is_met) return outcome;

  MixedPrecision mixing{{given, {}}, closeness(distance), judge, least_score};
  if (given.weights && given.weights->bits < 8) mixing.candidates.push_back({given.activations, NumberType{8}});
  outcome.pareto = choose_precisions(simulation, mixing);
  outcome.is_met = outcome.pareto[0].is_taken;
  const auto last = std::ranges::find(outcome.pareto, false, &ParetoPoint::is_taken) - (outcome.is_met ? 1 : 0);
  outcome.attempts.push_back({"mixed precision", last->score});
  return outcome;
}

}  // namespace planish::sim
