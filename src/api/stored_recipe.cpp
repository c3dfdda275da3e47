#include "api/stored_recipe.h"

#include <set>

#include "api/quantize_data.h"
#include "base/json.h"
#include "base/progress.h"
#include "base/strings.h"
#include "base/system.h"
#include "convert/checkpoint_export.h"

namespace planish {
namespace {

// A weight goes by its place if its name is empty or taken.
std::vector<std::string> keys_of(const Values& weights) {
  std::vector<std::string> keys;
  for (std::set<std::string> taken{""}; const Value* weight : weights) {
    const std::string name = Json::parse(json_text(Json(weight->name)));
    keys.push_back(taken.insert(name).second ? name : fmt::format("#{}", keys.size()));
  }
  return keys;
}

// From a quantized file or folder, or from JSON that is a recipe or holds one, as that of `inspect` does.
Json read_recipe(const QuantizeOptions& options) {
  std::string path = options.recipe;
  if (std::error_code absent; exists(Path(path) / kCheckpointRecipe, absent)) path = Path(path) / kCheckpointRecipe;
  Json json;
  if (lower_case(path).ends_with(".json")) {
    json = parse_json(read_text_file(path, kMaxJsonBytes), path);
    if (json.contains("recipe")) json = Json(json["recipe"]);
  } else if (const std::string text = load_bundle(path, Contents::shapes, {}).facts.recipe; !text.empty()) {
    json = parse_json(text, path);
  }
  if (!json.contains("method"))
    fail("{} holds no recipe. Give a file that `planish quantize` wrote, or what `planish inspect --json` says of one.",
         path);
  return json;
}

}  // namespace

GivenRecipe::GivenRecipe(QuantizeOptions& options) : path(options.recipe) {
  if (!(options.weights + options.activations + options.method + options.effort + options.granularity + options.ranges +
        options.candidates)
           .empty() ||
      !options.exclude.empty() || options.steps || options.bits != 0 || options.size || options.memory ||
      options.max_kl != 0 || options.max_drop != 0)
    fail<UsageError>("a recipe settles the types, the method, the effort and the budget. Leave those out, or edit it.");
  const Json json = read_recipe(options);
  try {
    constexpr std::array kKnown{"planish",
                                "format",
                                "method",
                                "weights",
                                "activations",
                                "effort",
                                "exclude",
                                "calibration",
                                "calibration_tokens",
                                "calibration_samples",
                                "calibration_fingerprint",
                                "search_fingerprint",
                                "earlier_fingerprints",
                                "requantized",
                                "assumed_patches",
                                "size",
                                "bits",
                                "memory",
                                "context",
                                "max_kl",
                                "max_drop",
                                "config",
                                "granularity",
                                "ranges",
                                "steps",
                                "candidates",
                                "encodings",
                                "metric",
                                "types"};
    for (const auto& entry : json.items())
      if (!std::ranges::count(kKnown, entry.key()))
        fail("the recipe {} has '{}', which this planish does not know. Remove it, or upgrade.", path,
             printable(entry.key()));
    const auto read = [&](const char* key, auto& field) {
      const double number = json.contains(key) && json[key].is_number() ? json[key].get<double>() : 0;
      if (number < 0) fail("the recipe {} has a negative '{}'. Correct or remove it.", path, key);
      // It would not fit an integer.
      if (number >= 0x1p63) fail("the recipe {} has too large a '{}'. Correct or remove it.", path, key);
      try {
        field = json.value(key, field);
      } catch (const Json::exception& error) {
        fail("the recipe {} has a malformed '{}': {}. Compare it with what `planish inspect --json` shows.", path, key,
             cause_of(error));
      }
    };
    if (!json.value("assumed_patches", false) || json["method"] != "rtn") read("method", options.method);
    if (json.value("weights", "mixed") != "mixed") read("weights", options.weights);
    read("format", format);
    read("activations", options.activations);
    read("effort", options.effort);
    read("exclude", options.exclude);
    read("bits", options.bits);
    read("size", options.size);
    read("memory", options.memory);
    read("context", options.context);
    read("max_kl", options.max_kl);
    read("max_drop", options.max_drop);
    // A recipe keeps only the name of a config's file, so --config may say where that lies.
    std::string config;
    read("config", config);
    if (options.config.empty())
      options.config = config;
    else if (short_data_name(options.config) != short_data_name(config))
      fail<UsageError>("the recipe {} was not made with the config {}. Leave out --config, or edit it.", path,
                       options.config);
    std::string encodings;
    read("encodings", encodings);
    if (!encodings.empty())
      fail<UsageError>(
          "the recipe {} took its grids from {}, and does not hold them. Give that with --encodings, in place of "
          "--recipe.",
          path, printable(encodings));
    // A file must not bring a command to run, so a recipe says only that there was a metric.
    bool needs_metric = false;
    read("metric", needs_metric);
    if (needs_metric && !options.metric && options.metric_command.empty())
      fail<UsageError>(
          "the recipe {} was searched with a metric, which it does not hold. Give that with --metric-command, or in "
          "Python with metric=.",
          path);
    read("granularity", options.granularity);
    read("ranges", options.ranges);
    read("steps", options.steps);
    read("candidates", options.candidates);
    read("calibration", calibration);
    read("calibration_fingerprint", calibration_fingerprint);
    read("search_fingerprint", search_fingerprint);
    read("types", types);
  } catch (const Json::exception& error) {
    fail("the recipe {} is malformed: {}. Compare it with what `planish inspect --json` shows.", path, cause_of(error));
  }
}

std::optional<Mix> GivenRecipe::mix(const Values& weights, const Menu& menu) const {
  if (types.empty()) return std::nullopt;
  if (types.size() != weights.size())
    fail("the recipe {} lists {} weights, and this model has {}. For another model, remove its \"types\".", path,
         types.size(), weights.size());
  Mix chosen;
  for (auto weight = weights.begin(); const std::string& key : keys_of(weights)) {
    const auto type = types.find(key);
    if (type == types.end())
      fail("the recipe {} has no type for {}. For another model, remove its \"types\".", path, printable(key));
    const std::vector<Offer>& offers = menu.allowed(**weight);
    const auto offer = std::ranges::find(offers, type->second, &Offer::name);
    if (offer == offers.end())
      fail("the recipe {} gives {} the type '{}'. Choose another, such as {} or {}.", path, printable(key),
           printable(type->second), offers.front().name, offers.back().name);
    chosen[*weight++] = offer->encoding;
  }
  return chosen;
}

void GivenRecipe::warn_if_calibration_differs(const QuantizeData& data) const {
  if (calibration_fingerprint != data.calibration_fingerprint)
    warn(fmt::format("{} was calibrated on other data ({}), so this file will differ. Give that with --calib", path,
                     calibration.empty() ? "none" : printable(calibration)));
}

std::string recipe_text(const QuantizeSettings& settings, const QuantizeData& data, bool requantizes,
                        bool assumes_patches) {
  const Recipe& recipe = settings.recipe;
  Json stored{{"planish", planish_version()},
              {"format", settings.options.format},
              {"method", method_text(recipe)},
              {"weights", !settings.options.weights.empty() ? settings.options.weights
                          : recipe.weights                  ? recipe.weights->code_name()
                                                            : "mixed"},
              {"activations", settings.computes_in_f16                ? "f16"
                              : recipe.activations.is_plain()         ? "float"
                              : settings.options.activations == "fp8" ? "fp8"
                              : recipe.fixes_ranges                   ? "int8-static"
                                                                      : "int8"},
              {"effort", settings.effort.name},
              {"exclude", recipe.exclude},
              {"calibration", short_data_name(data.calibration_name)},
              {"calibration_tokens", data.calibration_tokens}};
  if (data.calibration_samples) stored["calibration_samples"] = data.calibration_samples;
  if (!data.calibration_fingerprint.empty()) stored["calibration_fingerprint"] = data.calibration_fingerprint;
  // Types that are given come from an earlier search.
  const std::optional<GivenRecipe>& given = settings.given_recipe;
  const std::string& searched = given && !given->types.empty() ? given->search_fingerprint : data.search_fingerprint;
  if (!searched.empty()) stored["search_fingerprint"] = searched;
  if (!data.earlier_fingerprints.empty()) stored["earlier_fingerprints"] = data.earlier_fingerprints;
  if (requantizes) stored["requantized"] = true;
  if (assumes_patches) stored["assumed_patches"] = true;
  return json_text(stored);
}

std::string completed_recipe(const std::string& recipe, const QuantizeSettings& settings, const SizeBudget& budget,
                             const Values& weights, const Mix& mix, const Menu& menu) {
  const QuantizeOptions& options = settings.options;
  Json stored = Json::parse(recipe);
  const auto put = [&](const char* key, auto value) {
    if (value > 0) stored[key] = value;
  };
  put("size", budget.size);
  put("bits", budget.bits);
  put("memory", options.memory);
  put("context", options.context);
  put("max_kl", options.max_kl);
  put("max_drop", options.max_drop);
  for (auto weight = weights.begin(); const std::string& key : keys_of(settings.recipe.weights ? Values{} : weights)) {
    stored["types"][key] = menu.offer(**weight, mix).name;
    ++weight;
  }
  return json_text(stored);
}

}  // namespace planish
