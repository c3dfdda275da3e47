#include "api/quantize_plan.h"

#include <cmath>
#include <set>

#include "base/json.h"
#include "base/system.h"
#include "base/units.h"
#include "eval/scoring.h"

namespace planish {
namespace {

constexpr double kDefaultBits = 4.75;
constexpr int64_t kProbeLength = 64;
constexpr int64_t kScantTokens = 4096;
// Of distinct runs of tokens. Separate texts may still share a system prompt or a licence header.
constexpr double kMaxSharedText = 0.25;
constexpr double kNotableSharedText = 0.01;
constexpr size_t kFewestJudgedTokens = 64;
// The header and the manifest come out a little longer or shorter with each choice of widths.
constexpr uint64_t kHeaderSlackPerConstant = 16;

Encoding weight_encoding(const std::string& name) {
  for (const DType dtype : {DType::f32, DType::f16, DType::bf16})
    if (name == name_of(dtype)) return Encoding::floats(dtype);
  for (const int bits : kWeightBits)
    if (name == Encoding::integer_weights(bits).code_name()) return Encoding::integer_weights(bits);
  fail<UsageError>("planish has no weight type '{}'. Choose f32, f16, bf16, int4, int5, int6 or int8.", name);
}

Effort effort_named(const std::string& name, bool is_gptq) {
  // Plain rounding uses only each channel's power, which a few hundred tokens settle.
  if (name == "quick") return is_gptq ? Effort{name, 16, 4, 2, 12, 4} : Effort{name, 2, 1, 2, 6, 4, 256};
  if (name == "normal") return {name, is_gptq ? 64 : 8, is_gptq ? 8 : 2, 6, 64, 16};
  if (name == "thorough") return {name, is_gptq ? 256 : 16, is_gptq ? 32 : 4, 16, 256, 64};
  fail<UsageError>("'{}' is not an effort. Choose quick, normal or thorough.", name);
}

Path output_path(const Bundle& source, const QuantizeOptions& options) {
  const Path output =
      options.output.empty() ? Path(source.facts.source).filename().concat(".planish") : Path(options.output);
  std::error_code absent;
  for (const std::vector<Path>& inputs : {source.files, {options.calibration, options.data}})
    for (const Path& input : inputs)
      if (std::filesystem::equivalent(output, input, absent))
        fail("the output {} is one of the inputs. Choose another name with -o.", output.string());
  return output;
}

const Graph& quantizable_graph(const Engine& source) {
  source.vocabulary();  // throws unless it is a language model
  return source.bundle().graph;
}

int64_t token_count(const std::vector<Sample>& samples) {
  int64_t count = 0;
  for (const Sample& sample : samples) count += sample[0].size();
  return count;
}

}  // namespace

QuantizeSettings::QuantizeSettings(const QuantizeOptions& options) {
  Engine::check_backend(options.runtime);
  if (std::isnan(options.bits) || options.bits < 0 || options.bits > 64)
    fail<UsageError>("a budget of {} bits a weight makes no sense.", options.bits);
  if (options.bits > 0 && options.size > 0) fail<UsageError>("give one budget: --bits or --size.");
  for (const char* other : {".gguf", ".onnx", ".engine", ".safetensors", ".json", ".bin", ".pt", ".pth"})
    if (options.output.ends_with(other))
      fail<UsageError>("planish cannot write {} files. Name the output *.planish.", other);
  if (!options.weights.empty()) recipe.weights = weight_encoding(options.weights);

  if (options.activations == "int8" && !recipe.rounds_to_integers())
    fail<UsageError>("int8 activations need integer weights.");
  if (!options.activations.empty() && options.activations != "int8" && options.activations != "float")
    fail<UsageError>("planish has no activation type '{}'. Choose float or int8.", options.activations);
  if (options.activations != "float" && recipe.rounds_to_integers()) recipe.activations = Encoding::int8_activations();

  if (!options.method.empty() && options.method != "gptq" && options.method != "rtn")
    fail<UsageError>("planish has no method '{}'. Choose gptq or rtn.", options.method);
  if (!recipe.rounds_to_integers() && (options.method == "gptq" || !options.calibration.empty()))
    fail<UsageError>("{} weights are rounded to nearest, with no calibration. Leave out --method and --calib.",
                     options.weights);
  const bool is_gptq = options.method != "rtn" && recipe.rounds_to_integers();
  recipe.rounding = is_gptq ? Recipe::Rounding::gptq : Recipe::Rounding::nearest;
  effort = effort_named(!options.effort.empty() ? options.effort : is_gptq ? "normal" : "quick", is_gptq);
  recipe.probed_blocks = effort.probed_blocks;
  recipe.exclude = options.exclude;
  calibration = options.calibration.empty() ? builtin_calibration_text() : read_text_data(options.calibration);
  data = options.data.empty() ? builtin_evaluation_text() : read_text_data(options.data);
}

QuantizePlan::QuantizePlan(const Engine& source, const QuantizeSettings& settings, const QuantizeOptions& options)
    : output(output_path(source.bundle(), options)), quantizer(quantizable_graph(source), settings.recipe) {
  const Bundle& bundle = source.bundle();
  const Recipe& recipe = settings.recipe;
  requantizes = std::ranges::any_of(bundle.graph.constants(),
                                    [](const Value* value) { return value->type.encoding.is_integer(); });
  if (requantizes && !options.requantize)
    fail("{} is already quantized, and rounding it again would add to its error. Start from {}, or pass --requantize.",
         bundle.name, bundle.facts.source);
  read_data(source, settings, options);

  Json stored{{"planish", planish_version()},
              {"method", recipe.rounding == Recipe::Rounding::gptq ? "gptq" : "rtn"},
              {"weights", recipe.weights ? recipe.weights->code_name() : "mixed"},
              {"activations", recipe.activations.is_plain() ? "float" : "int8"},
              {"effort", settings.effort.name},
              {"exclude", recipe.exclude},
              {"calibration", Path(calibration_name).filename().string()},
              {"calibration_tokens", calibration_tokens}};
  if (calibration_tokens) stored["calibration_fingerprint"] = fingerprint(settings.calibration);
  if (requantizes) stored["requantized"] = true;
  if (options.size)
    stored["size"] = options.size;
  else if (options.bits > 0 || !recipe.weights)
    stored["bits"] = options.bits > 0 ? options.bits : kDefaultBits;
  ModelFacts facts = bundle.facts;
  facts.recipe = json_text(stored);
  writer.emplace(std::move(facts), bundle.tokenizer);
  fit_budget(bundle, recipe, options);
}

void QuantizePlan::read_data(const Engine& source, const QuantizeSettings& settings, const QuantizeOptions& options) {
  if (!source.has_tokenizer()) {
    if (settings.recipe.rounding == Recipe::Rounding::gptq || !options.calibration.empty() || !options.data.empty())
      fail("{} has no tokenizer.json, so it cannot be calibrated or judged on text. Use --method rtn, with no data.",
           source.bundle().name);
    return;
  }
  const Effort& effort = settings.effort;
  const auto windows_of = [&](const TextData& text) {
    std::vector<Window> windows =
        cut_windows(text, source.tokenizer(), std::min(effort.window, source.bundle().facts.context));
    for (const Window& window : windows) check_token_ids<TokenId>(window, source.vocabulary());
    return windows;
  };
  data_name = settings.data.name;
  judged = spread_sample(windows_of(settings.data), effort.judged_windows);
  if (const size_t count = judged.size() * judged[0].size(); count < kFewestJudgedTokens)
    fail("{} has only {} tokens, too few for a verdict. Give some pages of text.", data_name, count);
  if (!settings.recipe.rounds_to_integers()) return;

  const TextData& text = settings.calibration;
  calibration_name = text.name;
  const std::vector<Window> all = windows_of(text);
  const double shared = shared_share(judged, all);
  if (shared > kMaxSharedText)
    fail("{} and {} share text, which would flatter the result. Judge on text that calibration does not see.",
         calibration_name, data_name);
  if (shared > kNotableSharedText)
    warn(fmt::format("{:.0f}% of {} is also in {}, which flatters the result", 100 * shared, data_name,
                     calibration_name));
  const int64_t available = std::ssize(all) * std::ssize(all[0]);
  if (!options.calibration.empty() && available < kScantTokens)
    warn(
        fmt::format("{} has only {} tokens to calibrate on; 30,000 or more give a better model", text.name, available));

  for (const Window& window : spread_sample(all, effort.calibration_windows))
    calibration.samples.push_back(token_sample({&window, 1}));
  calibration_tokens = token_count(calibration.samples);
  // Alternate windows, so that the trial rounding is not tested on what it was fitted to.
  std::array<std::vector<Window>, 2> halves;
  for (size_t index = 0; index < std::max<size_t>(all.size(), 2); ++index)
    halves[index % 2].push_back(all[index % all.size()]);
  for (const Window& window : spread_sample(halves[0], effort.trial_windows))
    calibration.trial_samples.push_back(token_sample({&window, 1}));
  std::vector<Window> probes = spread_sample(halves[1], effort.probe_windows);
  for (Window& window : probes) window.resize(std::min(kProbeLength, std::ssize(window)));
  calibration.probe = token_sample(probes);
}

void QuantizePlan::fit_budget(const Bundle& source, const Recipe& recipe, const QuantizeOptions& options) {
  const Graph sketch = quantizer.sketch();
  const uint64_t smallest = writer->file_bytes(sketch) + kHeaderSlackPerConstant * sketch.constants().size();
  const auto parameters = static_cast<double>(source.facts.parameters);
  uint64_t budget = options.size ? options.size : static_cast<uint64_t>(options.bits * parameters / 8);
  if (options.size || options.bits > 0) {
    const uint64_t enough = smallest + 64;  // the budget is in the manifest, so another one can lengthen that
    if (budget < smallest)
      fail<BudgetError>(
          "{} does not fit in {}: the smallest file is {} bytes, or {:.2f} bits a weight. Raise the budget to that.",
          source.name, bytes_text(budget), enough, std::ceil(800 * static_cast<double>(enough) / parameters) / 100);
  } else {
    // The default is an aim and not a promise, and what the user spared comes on top of it.
    double bytes_aimed = kDefaultBits * parameters / 8;
    for (const Value* value : sketch.constants())
      if (value->type.rank() > 1 && !value->type.encoding.is_integer())
        bytes_aimed += static_cast<double>(value->constant->bytes()) -
                       kDefaultBits * static_cast<double>(value->constant->size()) / 8;
    budget = std::max(smallest, static_cast<uint64_t>(bytes_aimed));
  }
  spare_bytes =
      recipe.weights ? 0 : std::min(budget - smallest, quantizer.sketch_weight_bytes());  // int8 is under twice int4
  bytes = smallest + spare_bytes;
}

uint64_t QuantizePlan::memory_bytes(const Graph& model) const {
  constexpr uint64_t kProgram = 200'000'000;
  const int64_t widest = quantizer.widest_input();
  int64_t carried = 0;  // the widest cut but for the last, which is not kept for every sample
  const std::vector<Block> blocks = find_blocks(model);
  for (const Block& block : blocks)
    if (block.input) carried = std::max(carried, block.input->shape().back().known().value_or(0));
  // A Hessian is held as a sample's share, as the sum, and as its factor.
  const uint64_t statistics =
      calibration_tokens ? sizeof(float) * (3 * widest * widest + calibration_tokens * carried) : 0;
  // Probing keeps each cut with and without errors, and three copies of the logits. Judging keeps two.
  const int64_t vocabulary = blocks.empty() ? 0 : blocks.back().output->shape().back().known().value_or(0);
  const int64_t probed = spare_bytes && !calibration.probe.empty() ? calibration.probe[0].size() : 0;
  const int64_t probing = probed * (2 * std::ssize(blocks) * carried + 3 * vocabulary);
  const int64_t judging = judged.empty() ? 0 : 2 * kScoredRows * vocabulary;
  return kProgram + bytes + statistics + sizeof(float) * std::max(probing, judging);
}

double QuantizePlan::operations(const Graph& model, const Recipe& recipe) const {
  // Each in passes of one token through the float model.
  constexpr double kWithHessians = 1.5;
  constexpr double kWithQuantized = 1.6;
  constexpr double kRounding = 300;
  constexpr double kSpeedTest = 1000;
  double tokens = kWithHessians * static_cast<double>(calibration_tokens) + kRounding + kSpeedTest;
  for (const Window& window : judged) tokens += kWithQuantized * static_cast<double>(window.size());
  if (spare_bytes && !calibration.probe.empty()) {
    const auto probes = static_cast<double>(std::min(recipe.probed_blocks, std::ssize(find_blocks(model))));
    tokens += kWithHessians * static_cast<double>(token_count(calibration.trial_samples)) + kRounding +
              static_cast<double>(calibration.probe[0].size()) * (4 + 0.7 * probes);
  }
  return 2 * static_cast<double>(quantizer.weight_count()) * tokens;
}

}  // namespace planish
