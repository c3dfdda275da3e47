#include "models/rope.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "ops/attention.h"

namespace planish {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;

// Every scaling slows each frequency by some share of `factor`: 0 keeps it, and 1 divides it by all of that.
template <class Share>
void slow_down(RopeSpec& rope, RopeOrigin::Scaling scaling, double factor, Share share_of) {
  rope.origin.scaling = scaling;
  rope.origin.factor = factor;
  for (size_t index = 0; index < rope.frequencies.size(); ++index) {
    const double share = std::clamp<double>(share_of(index), 0, 1);
    rope.frequencies[index] = static_cast<float>(rope.frequencies[index] * (1 - share + share / factor));
  }
}

void apply_llama3(RopeSpec& rope, const Config& settings, double trained_context) {
  const double low = settings.positive("low_freq_factor");
  const double high = settings.positive("high_freq_factor");
  if (high < low) settings.refuse("high_freq_factor", "it must not be below low_freq_factor");
  slow_down(rope, RopeOrigin::Scaling::by_frequency, settings.positive("factor"), [&](size_t index) {
    const double turns = trained_context * rope.frequencies[index] / kTurn;
    return turns <= low ? 1 : (high - turns) / (high - low);
  });
}

void apply_yarn(RopeSpec& rope, const Config& settings, double theta, double trained_context, double context) {
  const double factor = settings.positive("factor", context / trained_context);
  const auto pairs = static_cast<double>(rope.frequencies.size());
  const auto pair_that_turns = [&](double turns) {
    return pairs * std::log(trained_context / (turns * kTurn)) / std::log(theta);
  };
  const bool whole = settings.flag("truncate", true);
  const double fast = pair_that_turns(settings.positive("beta_fast", 32));
  const double slow = pair_that_turns(settings.positive("beta_slow", 1));
  const double first = std::max(whole ? std::floor(fast) : fast, 0.0);
  const double last = std::min(whole ? std::ceil(slow) : slow, 2 * pairs - 1);
  slow_down(rope, RopeOrigin::Scaling::yarn, factor, [&](size_t index) {
    return (static_cast<double>(index) - first) / (first == last ? 0.001 : last - first);
  });

  const auto sharpening = [&](double weight) { return 1 + 0.1 * weight * std::log(std::max(factor, 1.0)); };
  const double usual = settings.has("mscale") && settings.has("mscale_all_dim")
                           ? sharpening(settings.positive("mscale")) / sharpening(settings.positive("mscale_all_dim"))
                           : sharpening(1);
  rope.scale = static_cast<float>(settings.positive("attention_factor", usual));
  if (!whole || fast != pair_that_turns(32) || slow != pair_that_turns(1) ||
      rope.scale != static_cast<float>(sharpening(1)))
    rope.origin.scaling = RopeOrigin::Scaling::tuned_yarn;
}

void apply_longrope(RopeSpec& rope, const Config& settings, double trained_context, double context) {
  const auto slowed = [&](const std::string& key) {
    const std::vector<double> factors = settings.positives(key);
    if (factors.size() != rope.frequencies.size())
      settings.refuse(key, fmt::format("it must hold {} numbers", rope.frequencies.size()));
    std::vector<float> frequencies = rope.frequencies;
    for (size_t index = 0; index < factors.size(); ++index) frequencies[index] /= static_cast<float>(factors[index]);
    return frequencies;
  };
  rope.origin.scaling = RopeOrigin::Scaling::by_frequency;
  rope.long_frequencies = slowed("long_factor");
  rope.frequencies = slowed("short_factor");
  rope.short_length = static_cast<int64_t>(trained_context);
  const double factor = std::max(settings.positive("factor", context / trained_context), 1.0);
  const double usual = std::sqrt(1 + std::log(factor) / std::log(std::max(trained_context, 2.0)));
  rope.scale = static_cast<float>(settings.positive("attention_factor", usual));
}

int64_t turned_size(const Config& config, const Config& settings, const RopeRules& rules, int64_t head_size) {
  const std::string key = "partial_rotary_factor";
  for (const Config* place : {&config, &settings})
    if (!rules.is_phi && place->positive(key, 1) != 1) place->refuse(key, "this family rotates whole heads");
  const Config& place = settings.has(key) ? settings : config;
  const auto size = static_cast<int64_t>(static_cast<double>(head_size) * std::min(place.positive(key, 1), 2.0));
  if (size == 0 || size % 2 || size > head_size) place.refuse(key, "it must give an even part of a head");
  return size;
}

}  // namespace

RopeSpec describe_rope(const Config& config, RopeRules rules, int64_t head_size, int64_t context) {
  const std::string key = config.section("rope_scaling").empty() ? "rope_parameters" : "rope_scaling";
  const Config settings = config.section(key);
  if (settings.mentions("full_attention") || settings.mentions("sliding_attention"))
    config.refuse(key, "this family has no rotary settings by layer type");
  rules.theta = settings.positive("rope_theta", config.positive("rope_theta", rules.theta));
  if (config.section("rope_parameters").positive("rope_theta", rules.theta) != rules.theta)
    config.refuse("rope_scaling", "it would hide the rope_theta in rope_parameters. Move its settings there");
  return rope_from(config, settings, rules, head_size, context);
}

RopeSpec rope_from(const Config& config, const Config& settings, const RopeRules& rules, int64_t head_size,
                   int64_t context) {
  // In f32, as the reference does: over a long context the rounding of a frequency adds up.
  const double theta = settings.positive("rope_theta", rules.theta);
  const int64_t size = turned_size(config, settings, rules, head_size);
  RopeSpec rope;
  for (int64_t index = 0; index < size; index += 2)
    rope.frequencies.push_back(
        1 / std::pow(static_cast<float>(theta), static_cast<float>(index) / static_cast<float>(size)));

  const std::string original = "original_max_position_embeddings";
  // Phi's config has a default for the outer key, which overrides the one in the settings.
  constexpr int64_t kPhiTrainedContext = 4096;
  const auto trained_context =
      static_cast<double>(config.size(original, rules.is_phi ? kPhiTrainedContext : settings.size(original, context)));
  rope.origin = {.theta = theta,
                 .unscaled_frequencies = rope.frequencies,
                 .trained_context = static_cast<int64_t>(trained_context)};
  const std::string type_key = settings.has("rope_type") ? "rope_type" : "type";
  const std::string type = settings.text(type_key, "default");
  if (type == "longrope" || (rules.is_phi && (type == "su" || type == "yarn")))
    apply_longrope(rope, settings, trained_context, static_cast<double>(context));
  else if (type == "linear")
    slow_down(rope, RopeOrigin::Scaling::linear, settings.positive("factor"), [](size_t) { return 1; });
  else if (type == "llama3")
    apply_llama3(rope, settings, trained_context);
  else if (type == "yarn")
    apply_yarn(rope, settings, theta, trained_context, static_cast<double>(context));
  // Dynamic scaling starts only past max_position_embeddings, where planish stops.
  else if (type != "default" && type != "dynamic")
    settings.refuse(type_key, "planish supports the rope types default, linear, dynamic, llama3, yarn and longrope");
  return rope;
}

Term rope_table(const RopeSpec& rope, Term positions) {
  const auto table_for = [&](const std::vector<float>& frequencies) {
    const Tensor tensor = make_tensor(DType::f32, {std::ssize(frequencies)}, frequencies);
    return positions.apply(RopeTable{rope.scale}, positions.constant(tensor));
  };
  const Term usual = table_for(rope.frequencies);
  if (rope.long_frequencies.empty()) return usual;
  const Term is_long = positions.apply(Exceeds{rope.short_length}).unsqueeze({2});
  return is_long.choose(table_for(rope.long_frequencies), usual);
}

}  // namespace planish
