#include "api/quantize_settings.h"

#include <cmath>

#include "api/export.h"
#include "api/sample_judge.h"
#include "base/strings.h"
#include "calib/generated_pictures.h"
#include "media/preprocess.h"
#include "ops/quantization.h"

namespace planish {
namespace {

bool takes_int8_activations(const std::optional<Encoding>& weights) { return !weights || weights->is_own(); }

Effort effort_named(const std::string& name, bool is_gptq) {
  // Plain rounding uses only each channel's power, which a few hundred tokens settle.
  if (name == "quick")
    return is_gptq ? Effort{name, 16, 4, 2, 12, 4, 32, 64, 16} : Effort{name, 2, 1, 2, 6, 4, 32, 64, 16, 256};
  if (name == "normal") return {name, is_gptq ? 64 : 8, is_gptq ? 8 : 2, 6, 64, 16, 128, 512, 64};
  if (name == "thorough") return {name, is_gptq ? 256 : 16, is_gptq ? 32 : 4, 16, 256, 64, 512, 2048, 160};
  fail<UsageError>("'{}' is not an effort. Choose quick, normal or thorough.", name);
}

std::string format_to_quantize(const QuantizeOptions& options, const std::optional<GivenRecipe>& recipe) {
  const std::string& output = options.output;
  std::string named = format_named_by(lower_case(output));
  if (named == "engine") named.clear();
  if (named != "planish" && !output.ends_with(named))
    fail<UsageError>("end the name {} in .{}, in small letters.", output, named);
  for (const char* other : {".engine", ".safetensors", ".json", ".bin", ".pt", ".pth"})
    if (output.ends_with(other))
      fail<UsageError>("quantize cannot write {} files. Name the output *.planish, *.gguf or *.onnx.", other);
  std::string format = options.format;
  if (format.empty() && named.empty() && recipe) format = recipe->format;
  if (format.empty()) format = output.empty() ? format_implied_by(options.weights) : named;
  if (format.empty()) format = "planish";
  const bool needs_ending = format == "onnx" || format == "gguf";
  if (!needs_ending && format != "planish" && !is_checkpoint_format(format))
    fail<UsageError>(
        "quantize cannot write the format '{}'. Choose planish, gguf, onnx, aimet, compressed-tensors or vptq.",
        printable(format));
  if (!output.empty() && named != format && (needs_ending || !named.empty()))
    fail<UsageError>("the name {} does not suit the format {}. {}.", output, format,
                     is_checkpoint_format(format) ? "Name a folder" : "End it in ." + format);
  return format;
}

void check_choices(const QuantizeOptions& options) {
  Engine::refuse_simulator(options.runtime.backend, "quantize");
  Engine::check_backend(options.runtime);
  if (!std::ranges::count(std::array{"", "float", "f16", "int8", "int8-static", "fp8"}, options.activations))
    fail<UsageError>("planish has no activation type '{}'. Choose float, f16, int8, int8-static, int16-static or fp8.",
                     options.activations);
  if (!options.effort.empty()) effort_named(options.effort, true);
  if (!options.preprocess.empty()) Preprocess::from_argument(options.preprocess);
  if ((options.calibration_batches && !options.calibration.empty()) || (options.data_batches && !options.data.empty()))
    fail<UsageError>("give data as a path or as batches, not as both.");
}

}  // namespace

QuantizeSettings::QuantizeSettings(QuantizeOptions given, std::span<const SizeBudget> several)
    : options(std::move(given)), budgets(several.begin(), several.end()) {
  if (!options.recipe.empty() && !several.empty())
    fail<UsageError>("a recipe settles the budget. Leave that out, or edit it.");
  if (!options.recipe.empty()) given_recipe.emplace(options);
  if (budgets.empty() || options.bits != 0 || options.size) budgets.push_back({options.bits, options.size});
  check_choices(options);
  options.format = format_to_quantize(options, given_recipe);
  if (given_recipe && !given_recipe->format.empty() && given_recipe->format != options.format)
    warn(fmt::format("{} is a recipe for the format {}, so this file will differ", given_recipe->path,
                     printable(given_recipe->format)));
  choice = WeightChoice(options.weights, options.format);
  options.weights = options.format == "gguf" ? options.weights : lower_case(options.weights);
  recipe.weights = choice.encoding;
  const bool has_types = given_recipe && !given_recipe->types.empty();
  recipe.kinds = choice.kinds.value_or(has_budget() || has_types ? Recipe::Kinds::any : Recipe::Kinds::wide_integers);
  check_budgets();
  const Methods methods(options.method);
  recipe.is_for_onnx = options.format == "onnx";
  const bool holds_graph = recipe.is_for_onnx || options.format == "planish";
  const bool is_vptq = recipe.kinds == Recipe::Kinds::vptq;
  if (options.activations.starts_with("int8") && (is_vptq || (holds_graph && !takes_int8_activations(recipe.weights))))
    fail<UsageError>("int8 activations need integer or vq weights.");
  if (options.activations == "fp8" && options.weights != "fp8") fail<UsageError>("fp8 activations need --weights fp8.");
  if (options.activations == "fp8") recipe.activations = Encoding::rows_of(Encoding::Codes::fp8);
  if (recipe.is_for_onnx)
    choose_onnx_types();
  else if (holds_graph)
    choose_types();
  else
    choose_family_types();
  if (!recipe.rounds_to_codes() && (methods.rounding > Methods::Rounding::rtn || methods.scaling ||
                                    methods.rotates == true || (has_calibration() && !computes_in_f16)))
    fail<UsageError>("{} weights are rounded to nearest, with no calibration. Leave out --method and --calib.",
                     options.weights);
  if (recipe.is_for_onnx && methods.rotates == true) fail<UsageError>("ONNX has no fast rotation. Leave out hadamard.");
  if (is_vptq && methods.scaling > Recipe::Scaling::none)
    fail<UsageError>("VPTQ scales its own columns. Leave out that method.");
  recipe.scaling = is_vptq ? Recipe::Scaling::none : methods.scaling.value_or(recipe.scaling);
  recipe.exclude = options.exclude;
  calibration_text = read_if_text(options.calibration);
  judged_text = read_if_text(options.data);
}

QuantizeSettings QuantizeSettings::for_data(const QuantizeOptions& options) {
  // Integer weights calibrate, and where their type is left open a budget keeps some data for its search.
  QuantizeSettings settings({.activations = "float",
                             .effort = options.effort.empty() ? "normal" : options.effort,
                             .calibration = options.calibration,
                             .data = options.data,
                             .runtime = options.runtime,
                             .calibration_batches = options.calibration_batches,
                             .data_batches = options.data_batches,
                             .preprocess = options.preprocess,
                             .max_kl = options.max_kl,
                             .max_drop = options.max_drop},
                            {});
  settings.recipe.is_for_onnx = options.output.ends_with(".onnx") || options.format == "onnx";
  return settings;
}

void QuantizeSettings::check_budgets() const {
  constexpr size_t kMostBudgets = 16;
  for (const SizeBudget& budget : budgets) {
    if (std::isnan(budget.bits) || budget.bits < 0 || budget.bits > 64)
      fail<UsageError>("a budget of {} bits a weight makes no sense.", budget.bits);
    const auto count = std::ranges::count(
        std::array{budget.bits > 0, budget.size > 0, options.memory > 0, options.max_kl != 0, options.max_drop != 0},
        true);
    if (count > 1 || (budgets.size() > 1 && budget.bits == 0 && budget.size == 0))
      fail<UsageError>("give one budget: --bits, --size, --memory, --max-kl or --max-drop.");
  }
  if (budgets.size() > kMostBudgets) fail<UsageError>("one call takes at most {} budgets.", kMostBudgets);
  if (budgets.size() > 1 && recipe.weights)
    fail<UsageError>("--weights gives the same file for each budget. Leave out one or the other.");
  if (choice.base && has_budget())
    fail<UsageError>("{} names a size of its own. Leave out either it or the budget.", options.weights);
  const auto is_in_range = [](double limit) { return limit >= 0 && limit <= 100; };
  if (!is_in_range(options.max_kl) || !is_in_range(options.max_drop))
    fail<UsageError>("--max-kl and --max-drop must lie between 0 and 100.");
  if (options.context < 0 || (options.context && !options.memory))
    fail<UsageError>("--context is the number of tokens that --memory leaves room for. Give both.");
}

void QuantizeSettings::choose_types() {
  if (options.activations == "f16")
    fail<UsageError>("f16 activations are for ONNX. Name the output *.onnx, or choose float.");
  if (options.activations != "float" && takes_int8_activations(recipe.weights) && recipe.kinds != Recipe::Kinds::vptq)
    recipe.activations = Encoding::int8_activations();
}

void QuantizeSettings::choose_family_types() {
  const std::string& activations = options.activations;
  if (options.format == "compressed-tensors" && !recipe.weights && !has_budget() && !given_recipe) {
    options.weights = activations == "int8" ? "int8" : "int4";
    recipe.weights = WeightChoice(options.weights, options.format).encoding;
  }
  const bool rounds_anyway = options.format == "gguf" && recipe.rounds_to_codes();
  const bool is_by_token = recipe.weights && recipe.weights->bits == 8 && activations == options.weights;
  if (!activations.empty() && activations != (rounds_anyway ? "int8" : "float") && !is_by_token)
    fail<UsageError>("{} cannot have {} activations with these weights. Leave out --activations.", options.format,
                     activations);
  recipe.activations = rounds_anyway ? Encoding::int8_activations_by_group()
                       : is_by_token ? Encoding::rows_of(recipe.weights->codes)
                                     : Encoding{};
}

void QuantizeSettings::choose_onnx_types() {
  const std::string& activations = options.activations;
  const std::string weights = options.weights.empty() ? "int8" : options.weights;
  if (has_budget() || choice.kinds)
    fail<UsageError>("an ONNX file takes one type for all weights, and so no budget. Use --weights.");
  if (recipe.weights && recipe.weights->is_own() && weights != "int4" && weights != "int8")
    fail<UsageError>("ONNX has no {}. Choose f16, fp8, int8 or int4.", weights);
  computes_in_f16 = activations == "f16" || (weights == "f16" && activations.empty());
  if (computes_in_f16 && weights != "f16" && weights != "int4")
    fail<UsageError>("f16 activations need f16 or int4 weights.");
  if (weights == "int4") {
    if (activations == "int8-static") fail<UsageError>("in ONNX, int8-static needs --weights int8.");
    recipe.weights = Encoding::weights_in_blocks(4);
    if (activations == "int8") recipe.activations = Encoding::int8_activations_by_group();
  } else if (weights == "int8") {
    recipe.weights = Encoding::rows_of(Encoding::Codes::integer);
    if (activations != "float")
      recipe.activations = activations == "int8-static" ? Encoding::int8_activations() : SpanningGrid::encoding();
  }
}

RuntimeOptions QuantizeSettings::own_runtime() const {
  RuntimeOptions own = options.runtime;
  if (ort::provider_of(own.backend)) own.backend = "cpu";
  return own;
}

void QuantizeSettings::settle_for(Engine& source) {
  require_graph(source.bundle());
  const bool is_language_model = source.is_language_model();
  if (options.format == "gguf") recipe.slots = gguf.emplace(source.bundle()).slots();
  if (is_checkpoint_format(options.format)) recipe.slots = checkpoint.emplace(source.bundle(), options.format).slots();
  recipe.fixes_ranges = options.activations == "int8-static" || (options.activations == "fp8" && !recipe.slots) ||
                        (options.activations.empty() && !is_language_model && has_calibration() &&
                         !recipe.is_for_onnx && !recipe.activations.is_plain());
  choose_methods(source);
  if (is_language_model && !options.preprocess.empty())
    fail<UsageError>("{} is a language model, and takes no images. Leave out --preprocess.", source.bundle().name);
  if (!is_language_model && !recipe.weights && recipe.kinds == Recipe::Kinds::wide_integers)
    recipe.weights = Encoding::integer_weights(8);
  // Networks are bound by arithmetic. A language model is bound by memory, where finer scales cost no time.
  recipe.prefers_bytes = !is_language_model && recipe.weights && !recipe.activations.is_plain();
}

void QuantizeSettings::choose_methods(Engine& source) {
  using enum Methods::Rounding;
  const Methods methods(options.method);
  const bool is_language_model = source.is_language_model();
  const bool wants_gptq = methods.rounding != rtn && recipe.rounds_to_codes();
  const bool has_samples = is_language_model || has_calibration();
  if (wants_gptq && !has_samples)
    if (const std::optional<Preprocess> preprocess = preprocess_for(options.preprocess, std::array{&source}))
      generates_pictures = suits_generated_pictures(source.bundle().graph, *preprocess);
  const bool needs_samples = methods.rounding > rtn || methods.scaling > Recipe::Scaling::none;
  if (!has_samples && (recipe.fixes_ranges || (needs_samples && !generates_pictures)))
    fail<UsageError>("{} needs samples to calibrate on. Give some with --calib.",
                     recipe.fixes_ranges ? options.activations : options.method);

  const bool is_gptq = wants_gptq && (has_samples || generates_pictures);
  recipe.rounding = is_gptq ? Recipe::Rounding::gptq : Recipe::Rounding::nearest;
  recipe.assumes_patches = wants_gptq && !is_gptq;
  effort = effort_named(!options.effort.empty()         ? options.effort
                        : is_gptq || !is_language_model ? "normal"
                                                        : "quick",
                        is_gptq);
  const bool is_narrow = !recipe.weights || recipe.weights->bits < 8;
  const bool must_fold = recipe.slots || recipe.kinds == Recipe::Kinds::vptq;
  // Folding spreads errors onto loud channels, which only feedback takes back, and rounds floats a second time.
  const bool rotation_pays = must_fold ? is_gptq && is_narrow : !recipe.is_for_onnx;
  recipe.rotation = !methods.rotates.value_or(rotation_pays) ? Recipe::Rotation::none
                    : must_fold                              ? Recipe::Rotation::folded
                                                             : Recipe::Rotation::at_run_time;
  // Eight bits leave no drift that is worth the time.
  const bool drifts = is_language_model && effort.name != "quick" && is_narrow;
  recipe.corrects_drift = is_gptq && methods.rounding.value_or(drifts ? gptaq : gptq) == gptaq;
  if (is_gptq && effort.name == "thorough" && !recipe.is_for_onnx && !generates_pictures) recipe.tuning.emplace();
  recipe.probed_blocks = effort.probed_blocks;
  recipe.beam = effort.beam;
}

}  // namespace planish
