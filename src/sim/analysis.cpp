#include "sim/analysis.h"

#include "compiler/compile.h"
#include "eval/sample_scorer.h"
#include "sim/marks.h"

namespace planish::sim {
namespace {

TensorFindings own_findings(Simulation& simulation, TensorQuantizer& one) {
  constexpr int64_t kShownBins = 64;
  TensorFindings findings{one.name(), simulation.is_constant(one), one.grid.type.text()};
  RangeObserver observer = one.observed;
  if (findings.is_weight) {
    const Tensor numbers = simulation.numbers(one.name());
    observer.add(numbers.values<float>(), true);
    findings.error = relative_distance(simulation.grid_of(one).rounded(numbers), numbers);
  } else {
    findings.error = observer.relative_error(one.grid);
  }
  findings.spanned = one.grid.range(0);
  for (size_t entry = 1; entry < one.grid.scales.size(); ++entry)
    findings.spanned = {std::min(findings.spanned.first, one.grid.range(entry).first),
                        std::max(findings.spanned.second, one.grid.range(entry).second)};
  findings.seen = observer.count() ? observer.extremes() : findings.spanned;
  findings.histogram = observer.histogram(kShownBins);
  return findings;
}

// Each weight comes before the result that it makes.
std::vector<TensorQuantizer*> in_model_order(Simulation& simulation) {
  std::vector<TensorQuantizer*> order;
  std::set<const TensorQuantizer*> listed;
  const auto add = [&](const std::string& name) {
    TensorQuantizer& one = simulation.at(name);
    const bool is_single =
        simulation.is_constant(one) && simulation.model().constants.at(one.name()).numbers->size() <= 1;
    if (one.is_enabled && !is_single && listed.insert(&one).second) order.push_back(&one);
  };
  for (const Step& step : simulation.model().outline.steps) {
    std::ranges::for_each(step.inputs, add);
    for (const auto& entry : step.parameters) add(entry.second);
    std::ranges::for_each(step.outputs, add);
  }
  return order;
}

}  // namespace

std::map<std::string, Tensor> layer_outputs(Simulation& simulation, Views inputs, const Simulation::Choice& choice) {
  std::map<std::string, Tensor> outputs;
  Graph graph = simulation.graph(choice, [&](const std::string& tensor, Term x) {
    const TensorQuantizer* one = simulation.find(tensor);
    return one && one->is_enabled
               ? watched(x, [&outputs, tensor](const TensorView& seen) { outputs[tensor] = seen.copy(); })
               : x;
  });
  Executor(compile(std::move(graph), simulation.compute().backend), simulation.compute().threads).run(inputs);
  return outputs;
}

Analysis analyze(Simulation& simulation, std::span<const Sample> probes, bool leaves_each_out) {
  const OutputDistance distance(simulation, probes);
  Analysis analysis{distance.is_divergence(), distance(simulation, simulation.constants()),
                    distance(simulation, [&](const TensorQuantizer& one) { return !simulation.is_constant(one); }),
                    distance(simulation)};
  const std::vector<TensorQuantizer*> order = in_model_order(simulation);
  for (Progress progress("Measuring each layer's effect", order.size()); TensorQuantizer * one : order) {
    TensorFindings& findings = analysis.tensors.emplace_back(own_findings(simulation, *one));
    findings.alone = distance(simulation, [&](const TensorQuantizer& other) { return &other == one; });
    if (leaves_each_out)
      findings.without = distance(simulation, [&](const TensorQuantizer& other) { return &other != one; });
    progress.advance();
  }
  const std::map<std::string, Tensor> exact = layer_outputs(simulation, views_of(probes[0]), Simulation::nothing);
  const std::map<std::string, Tensor> rounded = layer_outputs(simulation, views_of(probes[0]), Simulation::everything);
  for (TensorFindings& findings : analysis.tensors)
    if (exact.contains(findings.name))
      findings.drift = relative_distance(rounded.at(findings.name), exact.at(findings.name));
  return analysis;
}

}  // namespace planish::sim
