#include "api/quantize_plan.h"

#include <cmath>

#include "api/export.h"
#include "base/json.h"
#include "base/system.h"
#include "base/units.h"
#include "compiler/compile.h"
#include "convert/onnx/export/export.h"
#include "eval/scoring.h"
#include "ops/layers.h"

namespace planish {
namespace {

constexpr double kDefaultBits = 4.75;

Path output_path(const Bundle& source, const QuantizeSettings& settings) {
  const QuantizeOptions& options = settings.options;
  Path name = Path(source.facts.source).filename();
  if (name.extension() == ".onnx") name.replace_extension();
  const Recipe& recipe = settings.recipe;
  name += recipe.is_for_onnx ? fmt::format(".{}.onnx", recipe.weights->code_name()) : ".planish";
  const Path output = options.output.empty() ? name : Path(options.output);
  if (recipe.is_for_onnx) require_not_an_input(onnx_data_path(output), source.files);
  require_not_an_input(output, source.files);
  require_not_an_input(output, {options.calibration, options.data, options.preprocess});
  return output;
}

// Throws unless that is allowed.
bool is_requantizing(const Bundle& source, const QuantizeOptions& options) {
  const auto is_rounded = [](const Value* value) { return value->type.encoding.is_packed(); };
  const bool is_quantized = source.is_quantized || std::ranges::any_of(source.graph.constants(), is_rounded);
  if (is_quantized && !options.requantize)
    fail("{} is already quantized, and rounding it again would add to its error. Start from {}, or pass --requantize.",
         source.name, source.is_quantized ? "the float model" : source.facts.source);
  return is_quantized;
}

Json recipe_json(const QuantizeSettings& settings, const QuantizeData& data) {
  const Recipe& recipe = settings.recipe;
  const QuantizeOptions& options = settings.options;
  Json stored{{"planish", planish_version()},
              {"method", recipe.rounding == Recipe::Rounding::gptq ? "gptq" : "rtn"},
              {"weights", recipe.weights ? recipe.weights->code_name() : "mixed"},
              {"activations", settings.computes_in_f16        ? "f16"
                              : recipe.activations.is_plain() ? "float"
                              : options.activations == "fp8"  ? "fp8"
                              : recipe.fixes_ranges           ? "int8-static"
                                                              : "int8"},
              {"effort", settings.effort.name},
              {"exclude", recipe.exclude},
              {"calibration", short_data_name(data.calibration_name)},
              {"calibration_tokens", data.calibration_tokens}};
  if (data.calibration_samples) stored["calibration_samples"] = data.calibration_samples;
  if (!data.calibration_fingerprint.empty()) stored["calibration_fingerprint"] = data.calibration_fingerprint;
  if (options.size)
    stored["size"] = options.size;
  else if (options.bits > 0 || !recipe.weights)
    stored["bits"] = options.bits > 0 ? options.bits : kDefaultBits;
  return stored;
}

// For each token or sample, as far as the shape says.
int64_t fixed_elements(const Shape& shape) {
  int64_t count = 1;
  for (const Dim& dim : shape) count *= dim.known().value_or(1);
  return count;
}

// What rounding all weights once costs the CPU, in passes of one token.
constexpr double kRounding = 300;

// Operations a second in a float product of middling size.
double measure_float_rate(Compute compute) {
  constexpr int64_t kRows = 256;
  constexpr int64_t kWidth = 1024;
  Graph graph;
  Value* x = graph.add_input("x", {DType::f32, {kRows, kWidth}});
  graph.add_output(
      "y", graph.add(Linear{}, {x, graph.add_constant("", make_constant(Tensor(DType::f32, {kWidth, kWidth})))}));
  Executor executor(compile(std::move(graph), compute.backend), compute.threads);
  const Tensor input(DType::f32, {kRows, kWidth});
  const Stopwatch watch;
  double operations = 0;
  for (; watch.seconds() < 0.2; operations += 2.0 * kRows * kWidth * kWidth)
    executor.run(std::array{TensorView(input)});
  return operations / watch.seconds();
}

}  // namespace

QuantizePlan::QuantizePlan(Engine& source, const QuantizeSettings& settings)
    : output(output_path(source.bundle(), settings)),
      requantizes(is_requantizing(source.bundle(), settings.options)),
      data(source, settings),
      quantizer(source.bundle().graph, settings.recipe) {
  const Bundle& bundle = source.bundle();
  quantizer.check_exclusions();
  if (quantizer.weight_count() == 0 && settings.recipe.exclude.empty())
    fail(
        "{} has no f32 weights of products, convolutions or tables that planish can round. `planish export` stores it "
        "as it is.",
        bundle.name);
  Json recipe = recipe_json(settings, data);
  if (requantizes) recipe["requantized"] = true;
  if (!quantizer.filters_with_assumed_patches().empty()) recipe["assumed_patches"] = true;
  ModelFacts facts = bundle.facts;
  facts.recipe = json_text(recipe);
  if (data.preprocess) facts.preprocess = data.preprocess->text();
  file = QuantizedFile::make(output, source, std::move(facts), settings, data);
  fit_budget(bundle, settings);
}

void QuantizePlan::fit_budget(const Bundle& source, const QuantizeSettings& settings) {
  const QuantizeOptions& options = settings.options;
  const Graph sketch = quantizer.sketch();
  const uint64_t smallest = file->bytes_for(sketch);
  const auto parameters = static_cast<double>(source.facts.parameters);
  uint64_t budget = options.size ? options.size : static_cast<uint64_t>(options.bits * parameters / 8);
  if (settings.has_budget()) {
    const uint64_t enough = smallest + 64;  // the budget is in the manifest, so another one can lengthen that
    if (budget < smallest)
      fail<BudgetError>(
          "{} does not fit in {}: the smallest file is {} bytes, or {:.2f} bits a weight. Raise the budget to that.",
          source.name, bytes_text(budget), enough, std::ceil(800 * static_cast<double>(enough) / parameters) / 100);
  } else {
    // The default is an aim and not a promise, and what the user spared comes on top of it.
    double bytes_aimed = kDefaultBits * parameters / 8;
    for (const Value* value : sketch.constants())
      if (value->type.rank() > 1 && !value->type.encoding.is_packed())
        bytes_aimed += static_cast<double>(value->constant->bytes()) -
                       kDefaultBits * static_cast<double>(value->constant->size()) / 8;
    budget = std::max(smallest, static_cast<uint64_t>(bytes_aimed));
  }
  spare_bytes = settings.recipe.weights
                    ? 0
                    : std::min(budget - smallest, quantizer.sketch_weight_bytes());  // int8 is under twice int4
  bytes = smallest + spare_bytes;
}

uint64_t QuantizePlan::memory_bytes(const Graph& model) const {
  constexpr uint64_t kProgram = 200'000'000;
  const int64_t widest = quantizer.widest_input();
  int64_t carried = 0;  // the widest cut but for the last, which is not kept for every sample
  const std::vector<Block> blocks = find_blocks(model);
  for (const Block& block : blocks)
    if (block.input) carried = std::max(carried, fixed_elements(block.input->shape()));
  const int64_t calibrated = data.calibration_tokens + data.calibration_samples;
  // A Hessian is held as a sample's share, as the sum, and as its factor.
  uint64_t statistics = calibrated ? sizeof(float) * (3 * widest * widest + calibrated * carried) : 0;
  for (const Constant& filter : quantizer.filters_with_assumed_patches())
    statistics = std::max(statistics, 2 * sizeof(float) * filter->columns() * filter->columns());
  // Probing keeps each cut with and without errors, and three copies of the logits. Judging keeps two.
  const int64_t vocabulary = blocks.empty() ? 0 : fixed_elements(blocks.back().output->shape());
  const int64_t probed = spare_bytes && !data.calibration.probe.empty() ? data.calibration.probe[0].size() : 0;
  const int64_t probing = probed * (2 * std::ssize(blocks) * carried + 3 * vocabulary);
  const int64_t judging = data.judged_windows.empty() ? 0 : 2 * kScoredRows * vocabulary;
  return kProgram + bytes + statistics + sizeof(float) * std::max(probing, judging);
}

double QuantizePlan::token_passes(const Graph& model, const Recipe& recipe) const {
  constexpr double kWithHessians = 1.5;
  constexpr double kWithQuantized = 1.6;
  constexpr double kSpeedTest = 1000;
  double tokens = kWithHessians * static_cast<double>(data.calibration_tokens) + kSpeedTest;
  for (const Window& window : data.judged_windows) tokens += kWithQuantized * static_cast<double>(window.size());
  if (spare_bytes && !data.calibration.probe.empty()) {
    const auto probes = static_cast<double>(std::min(recipe.probed_blocks, std::ssize(find_blocks(model))));
    tokens += kWithHessians * static_cast<double>(token_count(data.calibration.trial_samples)) +
              static_cast<double>(data.calibration.probe[0].size()) * (4 + 0.7 * probes);
  }
  return tokens;
}

double QuantizePlan::seconds(Engine& source, const Recipe& recipe) const {
  // In runs of the float model. The patches of a convolution make its Hessian dear.
  constexpr double kCalibratingRuns = 6;
  constexpr double kJudgingRuns = 1.6;
  const Graph& model = source.bundle().graph;
  const double in_one_pass = 2 * static_cast<double>(quantizer.weight_count());
  const double in_passes = in_one_pass * token_passes(model, recipe);
  double operations =
      in_one_pass * kRounding * (spare_bytes && !data.calibration.probe.empty() ? 2 : 1);  // on the host
  for (const Constant& filter : quantizer.filters_with_assumed_patches()) {
    const auto width = static_cast<double>(filter->columns());
    operations += width * width * (width / 3 + static_cast<double>(filter->rows()));  // the factoring and the sweep
  }
  const double host_rate = measure_float_rate({source.host(), source.threads()});
  const double rate =
      source.device_name().empty() ? host_rate : measure_float_rate({source.backend(), source.threads()});
  double total = operations / host_rate + in_passes / rate;
  const auto time_of = [&](const Sample& sample, double runs) {
    return runs * std::min(source.time_run(sample), source.time_run(sample));
  };
  if (data.calibration_samples)
    total +=
        time_of(data.calibration.samples[0], kCalibratingRuns * static_cast<double>(data.calibration.samples.size()));
  if (!data.judged_samples.empty())
    total += time_of(joined(std::span(data.judged_samples).first(1), model),
                     kJudgingRuns * static_cast<double>(data.judged_samples.size()));
  return total;
}

}  // namespace planish
