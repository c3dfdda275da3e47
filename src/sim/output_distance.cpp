#include "sim/output_distance.h"

#include "compiler/compile.h"
#include "quant/tuning_cuts.h"

namespace planish::sim {

OutputDistance::OutputDistance(Simulation& simulation, std::span<const Sample> samples)
    : is_divergence_(TuningCuts(simulation.model().graph).final_loss() == TuningLoss::divergence),
      samples_(samples.begin(), samples.end()),
      exact_(compile(compared_part(simulation.graph(Simulation::nothing)), simulation.compute().backend)) {
  if (samples.empty()) fail<UsageError>("comparing with the float model needs samples. Give some.");
  Executor executor(exact_, simulation.compute().threads);
  for (Sample& sample : samples_)
    std::ranges::move(executor.run_and_keep(views_of(sample)), std::back_inserter(sample));
}

Graph OutputDistance::compared_part(const Graph& graph) const {
  Graph copy = graph.clone();
  std::vector<Output> outputs;
  for (const auto& [name, value] : copy.outputs())
    if (is_float(value->type.dtype) && (outputs.empty() || !is_divergence_))
      outputs.push_back({name, Term{&copy, value}.cast(DType::f32).value});
  if (outputs.empty()) fail("the model has no output of floats to compare. Export it with its scores as outputs.");
  return copy.slice({}, outputs);
}

double OutputDistance::operator()(Simulation& simulation, const Simulation::Choice& choice) const {
  const TuningLoss loss = is_divergence_ ? TuningLoss::divergence : TuningLoss::relative_error;
  Executor executor(compile(loss_graph(compared_part(simulation.graph(choice)), loss), simulation.compute().backend),
                    simulation.compute().threads);
  double sum = 0;
  for (const Sample& sample : samples_) sum += *executor.run(views_of(sample))[0].as<float>();
  const double mean = std::max(sum / static_cast<double>(samples_.size()), 0.0);
  return std::isnan(mean) ? INFINITY : is_divergence_ ? mean : std::sqrt(mean);
}

}  // namespace planish::sim
