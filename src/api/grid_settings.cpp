#include "api/grid_settings.h"

#include <fnmatch.h>
#include <regex>

#include "api/export.h"
#include "api/quantize_methods.h"
#include "base/json.h"
#include "base/strings.h"
#include "base/system.h"
#include "sim/calibrator.h"
#include "sim/encodings_file.h"

namespace planish {
namespace {

struct Granularity {
  /// Absent to leave it to the config.
  std::optional<bool> is_by_channel;
  int64_t block = 0;
  bool is_lpbq = false;

  explicit Granularity(const std::string& text) {
    if (text.empty()) return;
    is_by_channel = text != "tensor";
    std::smatch parts;
    if (std::regex_match(text, parts, std::regex("(block|lpbq):([1-9][0-9]{0,5})"))) {
      block = std::stoll(parts[2]);
      is_lpbq = parts[1] == "lpbq";
    } else if (text != "tensor" && text != "channel") {
      fail<UsageError>("'{}' is no granularity. Choose tensor, channel, block:N or lpbq:N.", printable(text));
    }
  }
};

sim::Precision candidate_named(const std::string& name) {
  std::smatch parts;
  if (name == "float") return {};
  if (name.size() > 8 || !std::regex_match(name, parts, std::regex("w([0-9]+)a([0-9]+)")))
    fail<UsageError>("'{}' is no candidate. List some such as w8a16, w4a8 or float.", printable(name));
  return {NumberType::parse("int" + parts[2].str()), NumberType::parse("int" + parts[1].str())};
}

std::string format_for_grids(const QuantizeOptions& options) {
  const std::string& output = options.output;
  const std::string named = format_named_by(output);
  std::string format = !options.format.empty() ? options.format : output.empty() ? "planish" : named;
  if ((format != "planish" && format != "onnx" && format != "aimet") ||
      (!output.empty() && named != (format == "aimet" ? "onnx" : format)))
    fail<UsageError>(
        "fixed grids go into *.planish, into *.onnx as QDQ, or with --format aimet into *.onnx and its encodings.");
  if (!options.encodings_version.empty() &&
      (format != "aimet" || (options.encodings_version != "1.0.0" && options.encodings_version != "2.0.0")))
    fail<UsageError>("--encodings-version is 1.0.0 or 2.0.0, and goes with --format aimet.");
  return format;
}

}  // namespace

std::optional<GridSettings> GridSettings::wanted_by(QuantizeOptions options, bool has_sizes) {
  std::optional<GivenRecipe> recipe;
  if (!options.recipe.empty()) {
    const std::string& format = recipe.emplace(options).format;
    if (options.format.empty() && (options.output.empty() || format == "aimet")) options.format = format;
  }
  const auto is_for_grids = [](const std::string& name) {
    return name == "auto" || name == "amp" || (name != "gptq" && sim::Method::named(name));
  };
  const bool has_own_option = !(options.config + options.granularity + options.ranges + options.encodings +
                                options.encodings_version + options.candidates + options.metric_command)
                                   .empty();
  if (!has_own_option && !options.steps && !options.metric && options.format != "aimet" &&
      std::ranges::none_of(listed_names(options.method), is_for_grids) &&
      !(options.activations.ends_with("-static") && options.activations != "int8-static"))
    return std::nullopt;
  if (has_sizes || options.bits != 0 || options.size || options.memory || options.context || !options.work_dir.empty())
    fail<UsageError>("fixed grids take --weights, and no --bits, --size, --memory, --context or --work-dir.");
  GridSettings settings(std::move(options));
  settings.given_recipe = std::move(recipe);
  return settings;
}

GridSettings::GridSettings(QuantizeOptions given)
    : options(std::move(given)),
      for_data(QuantizeSettings::for_data(options)),
      setup{sim::RuntimeConfig::load(options.config)} {
  options.format = format_for_grids(options);
  setup.rule = sim::RangeRule::parse(options.ranges);
  read_types();
  read_methods();
  // The methods would refuse it too, but only after calibration.
  if (options.steps < 0 || options.steps > sim::kMostLearningSteps)
    fail<UsageError>("--steps must be from 1 to {}.", sim::kMostLearningSteps);
  if (options.encodings.empty()) return;
  if (!(options.weights + options.activations + options.granularity + options.ranges + options.method).empty() ||
      search != Search::none)
    fail<UsageError>("--encodings settles all grids. Leave out the types, granularity, ranges, methods and searches.");
  encodings_text_ = read_text_file(options.encodings, kMaxJsonBytes);
}

void GridSettings::read_types() {
  const std::string weights = lower_case(options.weights);
  rounds_weights_ = weights != "f32" && weights != "float";
  if (rounds_weights_ && !weights.empty()) setup.weights = NumberType::parse(weights);
  if (Granularity(options.granularity).is_lpbq && (setup.weights.floats || setup.weights.bits >= 8))
    fail<UsageError>("LPBQ is for integer weights of under 8 bits. Give --weights int4.");
  std::string activations = lower_case(options.activations);
  if (!activations.empty()) rounds_activations_ = activations != "float";
  if (rounds_activations_ != true) return;
  if (activations.starts_with("int") && !activations.ends_with("-static"))
    fail<UsageError>("fixed grids store the ranges of activations. Give --activations {}-static, or float.",
                     printable(activations));
  setup.activations = NumberType::parse(activations.substr(0, activations.find("-static")));
}

void GridSettings::read_methods() {
  const std::vector<std::string> names = listed_names(options.method);
  for (const std::string& name : names) {
    if (name == "auto" || name == "amp") search = name == "auto" ? Search::automatic : Search::mixed;
    if (name != "auto" && name != "amp" && name != "rtn" && !sim::Method::named(name))
      fail<UsageError>(
          "fixed grids have no method '{}'. List any of rtn, cle, bias-absorption, bias-correction, seqmse, gptq, "
          "adaround, adascale, omniquant, spinquant, spinquant-learned, and amp or auto.",
          printable(name));
  }
  const auto has = [&](std::string_view name) { return std::ranges::count(names, name) > 0; };
  for (const auto& [one, other] : {std::pair{"auto", "amp"},
                                   {"spinquant", "spinquant-learned"},
                                   {"gptq", "adaround"},
                                   {"gptq", "adascale"},
                                   {"adaround", "adascale"}})
    if (has(one) && has(other)) fail<UsageError>("the methods {} and {} rule each other out. Choose one.", one, other);
  for (const sim::Method& method : sim::kMethods)
    if (has(method.name)) methods.push_back(&method);

  if (options.steps && std::ranges::none_of(std::array{"adaround", "adascale", "omniquant", "spinquant-learned"}, has))
    warn("none of these methods learns, so --steps has no effect");

  const bool has_metric = options.metric || !options.metric_command.empty();
  if (search == Search::none && !options.candidates.empty()) search = Search::mixed;
  if (search == Search::none && has_metric) search = Search::automatic;
  if (has_metric ? options.max_drop <= 0 : search != Search::none && !for_data.has_accuracy_budget())
    fail<UsageError>("a search must know where to stop. Give --max-drop{}.",
                     has_metric ? ", in the metric's unit" : " or --max-kl");
  if (search == Search::automatic && !options.candidates.empty()) fail<UsageError>("--candidates is for --method amp.");
  std::ranges::transform(listed_names(options.candidates), std::back_inserter(candidates), candidate_named);
}

void GridSettings::shape_weights(sim::Simulation& simulation, bool is_language_model) const {
  const bool is_narrow = !setup.weights.floats && setup.weights.bits < 8;
  const Granularity wanted(options.granularity.empty() && is_language_model && is_narrow ? "block:64"
                                                                                         : options.granularity);
  const std::vector<sim::Step>& steps = simulation.model().outline.steps;
  const auto last_product =
      std::find_if(steps.rbegin(), steps.rend(), [](const sim::Step& step) { return step.multiplies(); });
  int64_t without_blocks = 0;
  for (const sim::Step& step : steps) {
    if (!step.parameters.contains("weight")) continue;
    sim::TensorQuantizer& weight = simulation.at(step.parameters.at("weight"));
    const sim::MarkedModel::HeldConstant& held = simulation.model().constants.at(weight.name());
    Grid grid = weight.grid;
    if (step.type.ends_with("Normalization")) {
      weight.is_enabled &=
          rounds_activations_.value_or(!is_language_model);  // only hardware that rounds all needs that
    } else if (step.type == "Gather" || (is_language_model && &step == &*last_product)) {
      // One row of a table, or of a head, is all that a token has.
      grid.axis = 0;
      grid.block = grid.scale_bits = 0;
      if (is_narrow) grid.type.bits = 8;
    } else if (held.product && wanted.is_by_channel &&
               (held.product->op.name() != "ConvTranspose" || !*wanted.is_by_channel)) {
      const Index& shape = held.numbers->shape();
      const bool has_blocks =
          wanted.block && shape.size() == 2 && (grid.period ? grid.period : shape[1]) % wanted.block == 0;
      grid.axis = *wanted.is_by_channel ? 0 : Grid::kWholeTensor;
      grid.block = has_blocks ? wanted.block : 0;
      grid.scale_bits = has_blocks && wanted.is_lpbq ? 8 - grid.type.bits : 0;
      without_blocks += wanted.block && !has_blocks;
    }
    simulation.set_grid(weight, grid);
  }
  if (without_blocks)
    note(fmt::format("{} weights go by channel, since blocks of {} do not divide their inputs.", without_blocks,
                     wanted.block));
}

sim::Simulation GridSettings::simulation_of(Engine& source) const {
  const Bundle& bundle = source.bundle();
  require_graph(bundle);
  const bool is_rounded = has_rounded_weights(bundle);
  const bool keeps_grids = is_rounded && (options.weights + options.activations + options.granularity + options.ranges +
                                          options.method + options.encodings)
                                             .empty();
  if (is_rounded && !keeps_grids && !options.requantize)
    fail(
        "{} is already quantized, and rounding it again would add to its error. Start from the float model, or pass "
        "--requantize.",
        bundle.name);
  const bool rotates =
      std::ranges::any_of(methods, [](const sim::Method* method) { return method->name.starts_with("spinquant"); });
  const auto model = mark_bundle(bundle, setup.config, options.encodings.empty(), rotates);
  if (keeps_grids && model->stored_grids.empty())
    fail("{} is quantized, but on no fixed grids. Start from the float model.", bundle.name);
  if (!keeps_grids) model->stored_grids.clear();
  sim::Simulation simulation(model, setup, {source.backend(), source.threads()});
  if (!options.encodings.empty()) {
    const std::map<std::string, Grid> grids = sim::parse_encodings(encodings_text_, options.encodings, simulation);
    try {
      simulation.adopt(grids, true, true);
    } catch (const Error& error) {
      fail("{} does not suit {}: {}", options.encodings, bundle.name, error.what());
    }
  } else if (!keeps_grids) {
    shape_weights(simulation, source.is_language_model());
    for (sim::TensorQuantizer& one : simulation.quantizers())
      one.is_enabled &=
          one.is_parameter() ? rounds_weights_ : rounds_activations_.value_or(!source.is_language_model());
  }
  for (const std::string& pattern : options.exclude) {
    const auto holds = [&](const std::string& name) {
      return fnmatch(("*" + pattern + "*").c_str(), name.c_str(), 0) == 0;
    };
    const auto is_named = [&](const sim::TensorQuantizer& one) { return std::ranges::any_of(one.tensors, holds); };
    if (std::ranges::none_of(simulation.quantizers(), is_named))
      warn(fmt::format("no tensor's name holds '{}'", printable(pattern)));
    for (sim::TensorQuantizer& one : simulation.quantizers()) one.is_enabled &= !is_named(one);
  }
  return simulation;
}

sim::MethodSettings GridSettings::method_settings(const QuantizeData& data) const {
  const std::string& effort = for_data.effort.name;
  return {data.calibration.samples, options.steps        ? options.steps
                                    : effort == "quick"  ? 32
                                    : effort == "normal" ? 200
                                                         : 2000};
}

void GridSettings::prepare(sim::Simulation& simulation, const Engine& source, const QuantizeData& data,
                           bool keeps_histograms) const {
  const auto is_open = [&](const sim::TensorQuantizer& one) {
    return one.is_enabled && !simulation.is_constant(one) && !one.grid.is_fitted();
  };
  const bool needs_samples = std::ranges::any_of(simulation.quantizers(), is_open) ||
                             std::ranges::any_of(methods, &sim::Method::needs_samples);
  if (needs_samples && source.is_language_model() && !source.has_tokenizer())
    fail(
        "{} has no tokenizer.json, and these fixed grids need text to calibrate on. Save one beside it, or round only "
        "the weights, to nearest.",
        source.bundle().name);
  if (needs_samples && data.calibration_tokens == 0 && !for_data.has_calibration())
    fail<UsageError>("these fixed grids need samples to calibrate on. Give some with --calib.");
  for (const sim::Method* method : methods) method->run(simulation, method_settings(data));
  if (search != Search::automatic && !data.calibration.samples.empty())
    sim::calibrate(simulation, data.calibration.samples, keeps_histograms);
}

std::string GridSettings::recipe_text(const QuantizeData& data) const {
  Json stored{{"planish", planish_version()},
              {"format", options.format},
              {"method", options.method.empty() ? "rtn" : options.method},
              {"config", options.config.empty() ? "default" : short_data_name(options.config)},
              {"effort", for_data.effort.name},
              {"exclude", options.exclude},
              {"calibration", short_data_name(data.calibration_name)},
              {"calibration_fingerprint", data.calibration_fingerprint}};
  for (const auto& [key, text] : {std::pair{"weights", options.weights},
                                  {"activations", options.activations},
                                  {"granularity", options.granularity},
                                  {"ranges", options.ranges},
                                  {"candidates", options.candidates}})
    if (!text.empty()) stored[key] = text;
  if (search != Search::none) stored["search_fingerprint"] = data.search_fingerprint;
  if (!data.earlier_fingerprints.empty()) stored["earlier_fingerprints"] = data.earlier_fingerprints;
  if (!options.encodings.empty()) stored["encodings"] = short_data_name(options.encodings);
  if (options.metric || !options.metric_command.empty()) stored["metric"] = true;
  if (options.steps) stored["steps"] = options.steps;
  if (options.max_kl > 0) stored["max_kl"] = options.max_kl;
  if (options.max_drop > 0) stored["max_drop"] = options.max_drop;
  return json_text(stored);
}

std::shared_ptr<sim::MarkedModel> mark_bundle(const Bundle& bundle, const sim::RuntimeConfig& config,
                                              bool folds_batch_norms, bool unties) {
  std::error_code absent;
  return std::make_shared<sim::MarkedModel>(!has_rounded_weights(bundle) && exists(bundle.onnx.file, absent)
                                                ? sim::mark_onnx(bundle.onnx.file, config, folds_batch_norms)
                                                : sim::mark_graph(bundle.graph, unties));
}

std::vector<Sample> probes_from(const JudgedData& data, const Engine& source, const Effort& effort) {
  constexpr size_t kProbeTokens = 128;
  if (data.windows.empty())
    return in_batches(
        std::span(data.samples).first(std::min<size_t>(data.samples.size(), effort.calibration_samples / 8)),
        source.bundle().graph);
  std::vector<Sample> probes;
  for (Window& window : spread_sample(data.windows, effort.probe_windows / 2)) {
    window.resize(std::min(window.size(), kProbeTokens));
    const Sample tokens = token_sample({&window, 1});
    probes.push_back(source.past() ? source.past()->inputs_for(tokens[0]) : tokens);
  }
  return probes;
}

}  // namespace planish
