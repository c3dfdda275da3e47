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
  Engine source(load_for_estimate(model, options), threads, options.runtime, kLongestWindow);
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
  Engine source(load_bundle(model, Contents::everything, options.runtime, Purpose::exactness), threads, options.runtime,
                kLongestWindow);
  const Stopwatch watch;
  settings.settle_for(source);
  QuantizePlan plan(source, settings);

  OutputFile file(plan.output);
  file.require_space(plan.bytes);
  if (const uint64_t needed = plan.memory_bytes(source.bundle().graph); needed > memory_limit())
    fail("quantizing {} needs about {} of memory, and there is {}. Use a larger machine.", model, bytes_text(needed),
         bytes_text(memory_limit()));
  note(fmt::format("Quantizing {} to {} on {}; expect about {}", source.bundle().name, bytes_text(plan.bytes),
                   source.hardware(), duration_text(plan.seconds(source, settings.recipe))));
  source.vacate_device();

  plan.writer->write(
      plan.quantizer.run(std::move(plan.data.calibration), plan.spare_bytes, {source.backend(), threads}), file);
  PLANISH_CHECK(file.size() <= plan.bytes);
  trim_heap();

  // Every figure comes from the bytes that were written, through the kernels that will run them.
  Engine result(read_planish(file.pending_path(), plan.output), threads, options.runtime, kLongestWindow);
  QuantizeReport report = compare_wherever_possible(result, source, plan.data);
  if (report.scores) {
    if (plan.requantizes) report.verdict += " (the source was already quantized; its own error comes on top)";
    plan.writer->write_measurements(measurements_of(report), file);
  }
  file.commit();
  report.seconds = watch.seconds();
  return report;
}

}  // namespace planish
