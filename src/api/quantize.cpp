#include "planish/quantize.h"

#include "api/quantize_plan.h"
#include "api/quantize_report.h"
#include "base/system.h"
#include "base/units.h"
#include "compiler/paging.h"

namespace planish {
namespace {

/// Of the texts that a model is calibrated and judged on.
constexpr int64_t kLongestWindow = 2048;

// The work of hours is not to be lost because two models and their activations do not fit one card.
QuantizeReport compare_wherever_possible(Engine& result, Engine& source, const QuantizeData& data) {
  if (!result.device_name().empty()) {
    try {
      return compare_with_source(result, source, data);
    } catch (const Error& error) {
      warn(fmt::format("measuring on the cpu, since the GPU could not: {}", error.what()));
    }
    result.use_cpu_alone();
    source.use_cpu_alone();
  }
  return compare_with_source(result, source, data);
}

std::vector<QuantizeReport::Layer> round_and_write(QuantizePlan& plan, Engine& source,
                                                   const QuantizeSettings& settings) {
  std::map<std::string, double> errors;
  // The file narrows floats itself, since only it finds which of them may be.
  Graph graph = settings.computes_in_f16 && !settings.recipe.rounds_to_codes() && !plan.requantizes
                    ? source.bundle().graph.clone()
                    : plan.quantizer.run(std::move(plan.data.calibration), plan.spare_bytes,
                                         {source.backend(), source.threads()}, &errors);
  plan.file->write(graph);
  return layers_of(graph, errors);
}

// The estimate times a network on its samples, and zeros take as long to multiply as the weights that were not fetched.
Bundle load_for_estimate(const std::string& model, const QuantizeOptions& options) {
  Bundle bundle = load_bundle(model, Contents::shapes, options.runtime, Purpose::exactness);
  if (is_language_model(bundle.graph)) return bundle;
  for (Value* value : bundle.graph.constants())
    if (const Tensor& codes = value->constant->codes(); value->type.encoding.is_plain() && !codes.data())
      value->constant = make_constant(Tensor(codes.dtype(), codes.shape()));
  return bundle;
}

}  // namespace

QuantizeEstimate estimate_quantize(const std::string& model, const QuantizeOptions& options) {
  QuantizeSettings settings(options);
  ThreadPool threads(options.runtime.threads);
  Engine source(load_for_estimate(model, options), threads, settings.own_runtime(), kLongestWindow);
  const Bundle& bundle = source.bundle();
  if (source.is_encoder_decoder() && (settings.has_calibration() || settings.has_data()))
    fail<UsageError>("{} must answer its samples, and a dry run fetches no weights. Leave out --calib and --data.",
                     bundle.name);
  settings.settle_for(source);
  const QuantizePlan plan(source, settings);
  return {plan.output,
          bundle.bytes,
          plan.bytes,
          bits_per_weight(plan.bytes, bundle),
          plan.memory_bytes(bundle.graph),
          plan.seconds(source, settings.recipe)};
}

QuantizeReport quantize(const std::string& model, const QuantizeOptions& options) {
  QuantizeSettings settings(options);
  ThreadPool threads(options.runtime.threads);
  Engine source(load_bundle(model, Contents::everything, options.runtime, Purpose::exactness), threads,
                settings.own_runtime(), kLongestWindow);
  const Stopwatch watch;
  settings.settle_for(source);
  QuantizePlan plan(source, settings);

  plan.file->open(plan.bytes);
  if (const uint64_t needed = plan.memory_bytes(source.bundle().graph); needed > memory_limit())
    fail("quantizing {} needs about {} of memory, and there is {}. Use a larger machine.", model, bytes_text(needed),
         bytes_text(memory_limit()));
  note(fmt::format("Quantizing {} to {} on {}; expect about {}", source.bundle().name, bytes_text(plan.bytes),
                   source.hardware(), duration_text(plan.seconds(source, settings.recipe))));
  source.vacate_device();

  const std::vector<QuantizeReport::Layer> layers = round_and_write(plan, source, settings);
  trim_heap();

  // Every figure comes from the bytes that were written, through the kernels that will run them.
  const bool is_judged_elsewhere = ort::provider_of(options.runtime.backend).has_value();
  Engine result(plan.file->reopen(is_judged_elsewhere ? Contents::interface : Contents::everything), threads,
                options.runtime, kLongestWindow);
  std::optional<Engine> source_elsewhere;
  if (is_judged_elsewhere)
    source_elsewhere.emplace(load_to_run(model, options.runtime, Purpose::exactness), threads, options.runtime);
  QuantizeReport report = compare_wherever_possible(result, source_elsewhere ? *source_elsewhere : source, plan.data);
  report.layers = layers;
  if (report.scores && plan.requantizes)
    report.verdict += " (the source was already quantized; its own error comes on top)";
  plan.file->commit(report.scores ? measurements_of(report) : "");
  report.seconds = watch.seconds();
  return report;
}

}  // namespace planish
