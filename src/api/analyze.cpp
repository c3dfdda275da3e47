#include "api/analyze.h"

#include "api/grid_settings.h"
#include "api/simulation_json.h"

namespace planish {

std::string analyze_to_json(const std::string& model, const QuantizeOptions& options) {
  GridSettings settings(options);
  if (settings.search != GridSettings::Search::none)
    fail<UsageError>("analyze does not search. Leave out auto and amp.");
  ThreadPool threads(options.runtime.threads);
  Engine::refuse_simulator(options.runtime.backend, "analyze");
  Engine source(load_bundle(model, Contents::everything, options.runtime, Purpose::exactness), threads,
                settings.for_data.own_runtime());
  if (!source.is_language_model() && !settings.for_data.has_calibration())
    fail<UsageError>("analyze runs the model on samples. Give some with --calib.");
  if (source.is_language_model() && !source.has_tokenizer())
    fail("{} has no tokenizer.json, so it cannot be analyzed on text. Save one beside it.", source.bundle().name);
  settings.for_data.settle_for(source);
  sim::Simulation simulation = settings.simulation_of(source);
  const QuantizeData data(source, settings.for_data);
  settings.prepare(simulation, source, data, true);
  const Effort& effort = settings.for_data.effort;
  const std::vector<Sample> probes = probes_from(data.judged, source, effort);
  if (probes.empty())
    fail("no sample of {} is left to judge on. Give 5 or more, or others with --data.", data.calibration_name);

  OrderedJson json{{"model", model},
                   {"calibration", data.calibration_name},
                   {"data", data.judged.name},
                   {"backend", source.backend_name()}};
  int64_t count = 0;
  for (const Sample& probe : probes)
    count += source.is_language_model() ? probe[0].size() : probe[0].shape().empty() ? 1 : probe[0].shape()[0];
  json["count"] = count;
  json.update(analysis_json(sim::analyze(simulation, probes, effort.name == "thorough")));
  return json_text(json);
}

}  // namespace planish
