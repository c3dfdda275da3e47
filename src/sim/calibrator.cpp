#include "sim/calibrator.h"

#include <ranges>

#include "base/strings.h"
#include "compiler/compile.h"
#include "sim/marks.h"

namespace planish::sim {

Calibrator::Calibrator(Simulation& simulation, bool keeps_histograms) : simulation_(simulation) {
  for (TensorQuantizer& one : simulation.quantizers())
    if (simulation.is_constant(one) && !one.is_frozen) one.refit();
  for (const TensorQuantizer& one : simulation.quantizers())
    if (one.is_enabled && !one.is_parameter() && simulation.is_constant(one) && !one.is_frozen)
      observers_[one.name()].add(simulation.numbers(one.name()).values<float>(), false);
  Graph graph = simulation.graph(&TensorQuantizer::is_parameter, [&](const std::string& tensor, Term x) {
    const TensorQuantizer* one = simulation.find(tensor);
    if (!one || !one->is_enabled || one->is_frozen) return x;
    const bool counts_bins = keeps_histograms || one->rule.scheme != RangeRule::Scheme::min_max;
    return watched(x, [&observer = observers_[one->name()], counts_bins, tensor](const TensorView& seen) {
      observer.add({seen.as<float>(), static_cast<size_t>(seen.size())}, counts_bins);
      if (observer.has_nan() || observer.extremes().second == INFINITY)  // a mask is infinite only downwards
        fail("the activation {} is {} on the calibration data. Check that data and its scaling.", printable(tensor),
             observer.has_nan() ? "NaN" : "infinite");
    });
  });
  executor_.emplace(compile(std::move(graph), simulation.compute().backend), simulation.compute().threads);
}

Views Calibrator::run(Views inputs) {
  const Views results = executor_->run(inputs);
  ++runs_;
  return results;
}

// Far below any score, on the way to a softmax.
std::set<const TensorQuantizer*> Calibrator::masks() {
  constexpr float kHighestMask = -5000;
  const Outline& outline = simulation_.model().outline;
  std::set<std::string> before_softmax;
  for (const Step& step : std::views::reverse(outline.steps)) {
    const bool leads_there =
        std::ranges::any_of(step.outputs, [&](const std::string& name) { return before_softmax.contains(name); });
    if (step.type == "Softmax" || (leads_there && !step.multiplies()))
      before_softmax.insert(step.inputs.begin(), step.inputs.end());
  }
  std::set<const TensorQuantizer*> found;
  for (const auto& [name, observer] : observers_)
    if (observer.count() &&
        (!observer.is_finite() || (before_softmax.contains(name) && observer.extremes().first < kHighestMask)))
      found.insert(&simulation_.at(name));
  return found;
}

// A detector joins its scores, from 0 to 1, to coordinates in pixels, and one grid for both has no steps for the
// scores.
void Calibrator::spare_scores(bool disables) {
  constexpr float kFewestSteps = 16;
  std::set<std::string> holding;
  for (const Step& step : simulation_.model().outline.steps) {
    const bool passes_on =
        (step.type == "Concat" || step.keeps_grid()) &&
        std::ranges::any_of(step.inputs, [&](const std::string& name) { return holding.contains(name); });
    if (passes_on || step.type == "Sigmoid" || step.type == "Softmax")
      holding.insert(step.outputs.begin(), step.outputs.end());
  }
  for (const std::string& name : holding) {
    TensorQuantizer* one = simulation_.find(name);
    if (!one || !one->is_enabled || one->is_frozen || one->grid.type.floats || one->grid.scales.empty()) continue;
    const auto [least, most] = one->observed.extremes();
    if (most - least < kFewestSteps || one->grid.scales[0] * kFewestSteps < 1) continue;
    const std::string cause =
        fmt::format("{} shares a grid between scores from 0 to 1 and far larger numbers", printable(name));
    if (disables)
      note(cause + ", so it stays in floats.");
    else
      warn(cause + ", which ruins the scores. Disable its quantizer");
    one->is_enabled = !disables;
  }
}

void Calibrator::finish(bool spares_masks) {
  if (runs_ == 0) fail("the model was not run, so there is nothing to calibrate on. Give it some samples.");
  const std::set<const TensorQuantizer*> hiding = masks();
  Names spared;
  Names ruinous;
  for (auto& [name, observer] : observers_) {
    TensorQuantizer& one = simulation_.at(name);
    if (hiding.contains(&one) && (spares_masks || !observer.is_finite())) {
      one.is_enabled = false;
      spared.push_back(name);
    } else if (hiding.contains(&one) && !one.grid.type.floats) {
      ruinous.push_back(name);
    }
    if (simulation_.is_constant(one)) continue;
    if (observer.count() == 0) observer.add(std::array{0.0F}, true);  // nothing reached it, as with an idle expert
    one.observed = std::move(observer);
    one.refit();
  }
  if (!spared.empty())
    note(fmt::format("{} tensors stay floats, since they hold masks or infinities: {} is one.", spared.size(),
                     printable(spared[0])));
  if (!ruinous.empty())
    warn(fmt::format(
        "{} tensors hold an attention mask, beside which all scores round to 0: {} is one. Disable their quantizers",
        ruinous.size(), printable(ruinous[0])));
  spare_scores(spares_masks);
  keep_biases_in_range();
}

// A bias is added as 32 bits in the unit of its sums, so a filter of next to nothing needs a coarser grid.
void Calibrator::keep_biases_in_range() {
  constexpr float kMostSteps = 0x1p31F - 0x1p15F;
  for (const Step& step : simulation_.model().outline.steps) {
    if (!step.multiplies() || step.parameters.size() < 2 || step.inputs.empty()) continue;
    TensorQuantizer& weight = simulation_.at(step.parameters.at("weight"));
    const TensorQuantizer* input = simulation_.effective(step.inputs[0]);
    if (!input || input->grid.type.floats || !input->grid.is_fitted() || !weight.is_enabled ||
        weight.grid.type.floats || weight.grid.block)
      continue;
    const TensorQuantizer::Fitted* chosen = weight.chosen();
    const Tensor bias = chosen && chosen->bias.size() ? chosen->bias : simulation_.numbers(step.parameters.at("bias"));
    Grid grid = simulation_.grid_of(weight);
    for (size_t output = 0; const float number : bias.values<float>()) {
      float& scale = grid.scales[output++ % grid.scales.size()];
      scale = std::max(scale, std::abs(number) / kMostSteps / input->grid.scales[0]);
    }
    if (grid == weight.grid) continue;
    if (weight.is_frozen && !chosen) {
      warn(fmt::format("on the frozen grid of {}, its bias overflows the 32 bits of a runtime. Unfreeze it",
                       printable(weight.name())));
      continue;
    }
    if (chosen) weight.fitted = {grid, chosen->numbers.size() ? grid.rounded(chosen->numbers) : Tensor(), chosen->bias};
    weight.grid = std::move(grid);
  }
}

void calibrate(Simulation& simulation, std::span<const Sample> samples, bool keeps_histograms) {
  const auto is_observed = [&](const TensorQuantizer& one) {
    return one.is_enabled && !one.is_frozen && !one.is_parameter();
  };
  if (std::ranges::none_of(simulation.quantizers(), is_observed)) return;
  Calibrator calibrator(simulation, keeps_histograms);
  for (Progress progress("Finding the ranges of activations", samples.size()); const Sample& sample : samples) {
    calibrator.run(views_of(sample));
    progress.advance();
  }
  calibrator.finish(true);
}

}  // namespace planish::sim
