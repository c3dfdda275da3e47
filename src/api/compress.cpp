#include "planish/compress.h"

#include <set>

#include "api/export.h"
#include "api/quantize_methods.h"
#include "api/quantize_report.h"
#include "base/json.h"
#include "base/strings.h"
#include "compress/compressor.h"

namespace planish {
namespace {

compression::Settings compression_settings(const CompressOptions& options) {
  const auto is_share = [](double share) { return share > 0 && share <= 1; };
  if (options.macs != 0 && options.parameters != 0) fail<UsageError>("give one budget: --macs or --parameters.");
  const double share = options.macs + options.parameters;
  if (share == 0 && options.ratios.empty())
    fail<UsageError>("say how much may stay, as in --macs 0.7, or with --parameters or --ratio.");
  if (share != 0 && (!is_share(share) || share == 1))
    fail<UsageError>("a budget is the share that may stay, between 0 and 1, and not {}.", share);
  for (const auto& [pattern, ratio] : options.ratios)
    if (!is_share(ratio))
      fail<UsageError>("the ratio for '{}' is the share that may stay, above 0 and up to 1.", printable(pattern));
  if (options.multiple < 1) fail<UsageError>("--multiple must be 1 or more.");

  compression::Settings settings{
      .measure = options.parameters != 0 ? &compression::Cost::parameters : &compression::Cost::macs,
      .share = share == 0 ? 1 : share,
      .layer_shares = options.ratios,
      .exclude = options.exclude,
      .multiple = options.multiple};
  if (options.method.empty()) return settings;
  std::set<compression::Method> methods;
  const auto& names = compression::kMethodNames;
  for (const std::string& name : listed_names(options.method)) {
    const auto* found = std::find(names.begin() + 1, names.end(), name);
    if (found == names.end())
      fail<UsageError>("'{}' is no method of compression. Choose weight-svd, spatial-svd or channel-pruning.",
                       printable(name));
    methods.insert(static_cast<compression::Method>(found - names.begin()));
  }
  settings.methods.assign(methods.begin(), methods.end());
  return settings;
}

QuantizeSettings data_settings(const CompressOptions& options) {
  if (const std::string& output = options.output;
      !output.empty() && !output.ends_with(".planish") && !output.ends_with(".onnx"))
    fail<UsageError>("compress cannot write {}. Name it *.planish or *.onnx.", output);
  return QuantizeSettings::for_data({.output = options.output,
                                     .effort = options.effort,
                                     .calibration = options.calibration,
                                     .data = options.data,
                                     .runtime = options.runtime,
                                     .calibration_batches = options.calibration_batches,
                                     .data_batches = options.data_batches,
                                     .preprocess = options.preprocess});
}

void fine_tune(Graph& graph, const Graph& source, const std::vector<Sample>& samples, Compute compute) {
  const int64_t count = std::ssize(samples);
  const TuningSettings settings{.by_block = {},
                                .end_to_end = {2 * count, count, 0.03F},
                                .held_out = std::min<int64_t>(count / 8 + 1, 8),
                                .learns_floats = true};
  if (const std::optional<TuningOutcome> outcome = tune(graph, source, samples, settings, compute))
    note(fmt::format("Fine-tuning took the loss from {:.3g} to {:.3g}.", outcome->loss_before, outcome->loss_after));
}

void require_compressible(const Engine& source, const QuantizeSettings& settings) {
  const Bundle& bundle = source.bundle();
  if (has_rounded_weights(bundle))
    fail("{} is quantized. Compress the float model, and quantize the result.", bundle.name);
  if (source.is_language_model() && !source.has_tokenizer())
    fail("{} has no tokenizer.json, so its layers cannot be fitted on text. Save one beside it.", bundle.name);
  if (!source.is_language_model() && !settings.has_calibration())
    fail<UsageError>("compress fits the layers on samples. Give some with --calib.");
}

CompressReport::Cost reported(compression::Cost cost) { return {cost.macs, cost.parameters}; }

std::vector<CompressReport::Layer> changed_layers(std::span<const compression::Layer> layers,
                                                  std::span<const compression::Step> plan) {
  std::vector<CompressReport::Layer> changed;
  for (size_t place = 0; place < layers.size(); ++place) {
    const compression::Cost before = layers[place].cost({}, layers[place].shape.outputs);
    const compression::Cost after = cost_in_plan(layers, plan, place);
    if (plan[place].rank == 0 && after.parameters == before.parameters) continue;
    changed.push_back({layers[place].weight().name,
                       std::string(compression::kMethodNames.at(static_cast<size_t>(plan[place].method))),
                       plan[place].rank, reported(before), reported(after)});
  }
  return changed;
}

}  // namespace

CompressReport compress(const std::string& model, const CompressOptions& options) {
  const compression::Settings wanted = compression_settings(options);
  QuantizeSettings settings = data_settings(options);
  ThreadPool threads(options.runtime.threads);
  Engine::refuse_simulator(options.runtime.backend, "compress");
  if (ort::provider_of(options.runtime.backend))
    fail<UsageError>("compress runs on the cpu or cuda back end. Measure its result on others with `planish bench`.");
  Engine source(load_bundle(model, Contents::everything, options.runtime, Purpose::exactness), threads,
                options.runtime);
  const Stopwatch watch;
  const Bundle& bundle = source.bundle();
  require_compressible(source, settings);
  settings.settle_for(source);
  const Path path = options.output.empty() ? source_stem(bundle) + "-compressed.planish" : options.output;
  require_safe_output(path, bundle, settings);
  QuantizeData data(source, settings);
  data.judged.remedy = "let more of it stay";
  const Calibration& calibration = data.calibration;
  const Compute compute{source.backend(), threads};
  const compression::Compressor compressor(bundle.graph, wanted, calibration.samples[0], compute);
  OutputFile(path).require_space(bundle.bytes);

  const std::vector<compression::Step> plan = calibration.trial_samples.empty()
                                                  ? compressor.choose(calibration.samples, calibration.samples[0])
                                                  : compressor.choose(calibration.trial_samples, calibration.probe);
  Graph graph = compressor.run(plan, calibration.samples);
  if (options.tunes) fine_tune(graph, bundle.graph, calibration.samples, compute);
  const compression::Cost cost = total_cost(graph, compression::find_layers(graph, calibration.samples[0], compute));
  ModelFacts facts = bundle.facts;
  facts.parameters = static_cast<int64_t>(cost.parameters);
  facts.config.clear();  // it describes other layers
  facts.measurements.clear();
  Json stored{{"calibration", short_data_name(data.calibration_name)},
              {"calibration_fingerprint", data.calibration_fingerprint}};
  if (!data.earlier_fingerprints.empty()) stored["earlier_fingerprints"] = data.earlier_fingerprints;
  facts.recipe = json_text(stored);
  const std::unique_ptr<QuantizedFile> file = QuantizedFile::make(path, source, facts, settings, data);
  file->open(file->bytes_for(graph));
  file->write(graph);

  Engine result(file->reopen(Contents::everything), threads, options.runtime);
  CompressReport report{compare_with_source(result, source, data.judged), reported(compressor.source_cost()),
                        reported(cost), changed_layers(compressor.layers(), plan)};
  QuantizeReport& measured = report.measured;
  data.describe_calibration(measured);
  file->commit(measured.scores ? measurements_of(measured) : "");
  measured.seconds = watch.seconds();
  return report;
}

}  // namespace planish
