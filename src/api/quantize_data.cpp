#include "api/quantize_data.h"

#include <set>

#include "api/encoder_decoder.h"
#include "api/sample_judge.h"
#include "base/json.h"
#include "calib/generated_pictures.h"

namespace planish {
namespace {

constexpr int64_t kProbeLength = 64;
constexpr int64_t kScantTokens = 4096;
constexpr int64_t kScantSamples = 16;
constexpr int64_t kGeneratedPictures = 48;
// Of distinct runs of tokens. Separate texts may still share a system prompt or a licence header.
constexpr double kMaxSharedText = 0.25;
constexpr double kNotableSharedText = 0.01;
constexpr size_t kFewestJudgedTokens = 64;
constexpr size_t kFewestForBudget = 4;
// Several times what any effort uses. Batches may have no end.
constexpr int64_t kMostBatchedTokens = 1'000'000;

bool searches(const QuantizeSettings& settings) { return settings.has_accuracy_budget() && !settings.recipe.weights; }
int64_t parts_of_judged(const QuantizeSettings& settings) { return searches(settings) ? 2 : 1; }

template <class Item>
void deal_alternately(std::vector<Item>& kept, std::vector<Item>& other) {
  for (size_t index = 0; Item & item : std::exchange(kept, {})) (index++ % 2 ? other : kept).push_back(std::move(item));
}

/// Knows samples again, also by either text of a pair: only the first is calibrated on, but both are judged.
class SeenSamples {
 public:
  explicit SeenSamples(std::span<const Example> examples) {
    for (const Example& example : examples) keys_.insert(key_of(example.inputs));
  }
  bool operator()(const Example& example) const {
    return keys_.contains(key_of(example.inputs)) ||
           (!example.second.empty() && keys_.contains(key_of(example.second)));
  }

 private:
  static std::string key_of(const Sample& inputs) { return Example{.inputs = inputs}.fingerprint(); }

  std::set<std::string> keys_;
};

// That of the one which `eval` meets first, whatever its limit.
std::string first_fingerprint(std::span<const Example> examples) {
  return std::ranges::min_element(examples, {}, &Example::place)->fingerprint();
}

std::vector<std::string> fingerprints_in(const Bundle& bundle) {
  if (bundle.facts.recipe.empty()) return {};
  const Json recipe = parse_json(bundle.facts.recipe, bundle.name);
  std::set<std::string> found;
  for (const char* key : {"calibration_fingerprint", "search_fingerprint", "earlier_fingerprints"}) {
    if (!recipe.contains(key)) continue;
    for (const Json& one : recipe[key])  // a lone string is its own element
      if (one.is_string()) found.insert(one.get<std::string>());
  }
  found.erase("");
  return {found.begin(), found.end()};
}

void warn_if_halves_repeat(const JudgedData& judged, const JudgedData& searched) {
  const double shared =
      judged.windows.empty()
          ? static_cast<double>(std::ranges::count_if(judged.samples, SeenSamples(searched.samples))) /
                static_cast<double>(judged.samples.size())
          : shared_share(judged.windows, searched.windows);
  if (shared > kNotableSharedText)
    warn(
        fmt::format("{} repeats itself: {:.0f}% of the half that verifies the budget is also in the half for its "
                    "search, which flatters the result",
                    judged.name, 100 * shared));
}

}  // namespace

std::string short_data_name(const std::string& name) {
  return Path(name.substr(0, name.find_last_not_of('/') + 1)).filename().string().substr(0, 100);
}

int64_t token_count(const std::vector<Sample>& samples) {
  int64_t count = 0;
  for (const Sample& sample : samples) count += sample[0].size();
  return count;
}

QuantizeData::QuantizeData(Engine& source, const QuantizeSettings& settings)
    : earlier_fingerprints(fingerprints_in(source.bundle())) {
  if (source.is_language_model())
    read_text(source, settings);
  else
    read_samples(source, settings);
  judged.scores_source = settings.options.max_drop > 0;
  if (settings.has_accuracy_budget() && judged.windows.size() + judged.samples.size() < kFewestForBudget)
    fail("a budget of accuracy needs {} or more samples, or windows of text, to judge on. Give them with --data.",
         kFewestForBudget);
  if (!searches(settings)) return;
  searched = {.name = judged.name, .named_classes = judged.named_classes, .scores_source = judged.scores_source};
  deal_alternately(judged.windows, searched.windows);
  deal_alternately(judged.samples, searched.samples);
  warn_if_halves_repeat(judged, searched);
  if (!searched.samples.empty()) search_fingerprint = first_fingerprint(searched.samples);
}

void QuantizeData::describe_calibration(QuantizeReport& report) const {
  report.calibration = calibration_name;
  report.calibration_tokens = calibration_tokens;
  report.calibration_samples = calibration_samples;
}

void QuantizeData::read_text(const Engine& source, const QuantizeSettings& settings) {
  const QuantizeOptions& options = settings.options;
  if (!source.has_tokenizer()) {
    if (settings.recipe.rounding == Recipe::Rounding::gptq || settings.recipe.fixes_ranges ||
        settings.has_calibration() || settings.has_data())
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
  const TextData held = settings.judged_text  ? *settings.judged_text
                        : settings.has_data() ? read_token_data(options.data, options.data_batches, kMostBatchedTokens)
                                              : builtin_evaluation_text();
  judged.name = held.name;
  if (searches(settings)) search_fingerprint = fingerprint(held);
  judged.windows = spread_sample(windows_of(held), effort.judged_windows * parts_of_judged(settings));
  if (const size_t count = judged.windows.size() * judged.windows[0].size(); count < kFewestJudgedTokens)
    fail("{} has only {} tokens, too few for a verdict. Give some pages of text.", judged.name, count);
  if (!settings.recipe.rounds_to_codes() && !settings.computes_in_f16) return;

  const TextData text = settings.calibration_text ? *settings.calibration_text
                        : settings.has_calibration()
                            ? read_token_data(options.calibration, options.calibration_batches, kMostBatchedTokens)
                            : builtin_calibration_text();
  calibration_name = text.name;
  calibration_fingerprint = fingerprint(text);
  const std::vector<Window> all = windows_of(text);
  const double shared = shared_share(judged.windows, all);
  if (shared > kMaxSharedText)
    fail("{} and {} share text, which would flatter the result. Judge on text that calibration does not see.",
         calibration_name, judged.name);
  if (shared > kNotableSharedText)
    warn(fmt::format("{:.0f}% of {} is also in {}, which flatters the result", 100 * shared, judged.name,
                     calibration_name));
  const int64_t available = std::ssize(all) * std::ssize(all[0]);
  if (settings.has_calibration() && available < kScantTokens)
    warn(
        fmt::format("{} has only {} tokens to calibrate on; 30,000 or more give a better model", text.name, available));
  pick_calibration_windows(all, effort);
  if (!source.past()) return;
  for (std::vector<Sample>* samples : {&calibration.samples, &calibration.trial_samples})
    for (Sample& sample : *samples) sample = source.past()->inputs_for(sample[0]);
  calibration.probe = source.past()->inputs_for(calibration.probe[0]);
}

void QuantizeData::pick_calibration_windows(const std::vector<Window>& all, const Effort& effort) {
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

void QuantizeData::read_samples(Engine& source, const QuantizeSettings& settings) {
  const QuantizeOptions& options = settings.options;
  const Effort& effort = settings.effort;
  const Graph& model = source.bundle().graph;
  preprocess = preprocess_for(options.preprocess, std::array{&source});
  const auto open = [&](const std::string& path, const BatchSource& batches, const std::optional<TextData>& text) {
    const auto tokenizer = [&]() -> const Tokenizer& { return source.tokenizer(); };
    const BatchSource answered = EncoderDecoder::answered_samples(source, path, text ? &*text : nullptr);
    return Dataset({path, answered ? answered : batches, preprocess, tokenizer, text ? &*text : nullptr}, model,
                   Dataset::Order::shuffled);
  };
  const auto judge_on = [&](Dataset& data, const std::string& name) {
    std::ranges::move(data.take(effort.judged_samples * parts_of_judged(settings)), std::back_inserter(judged.samples));
    judged.name = name;
    judged.named_classes = data.named_classes();
    if (!data.label_fault().empty()) warn("labels are left out: " + data.label_fault());
  };

  std::vector<Example> seen;
  if (settings.has_calibration()) {
    Dataset data = open(options.calibration, options.calibration_batches, settings.calibration_text);
    calibration_name = data.name();
    seen = data.take(effort.calibration_samples);
    if (!settings.has_data()) {
      judge_on(data, "the rest of " + data.name());
      for (; judged.samples.size() < (seen.size() + judged.samples.size()) / 5; seen.pop_back())
        judged.samples.push_back(std::move(seen.back()));
    }
    data.warn_if_a_sorted_part();
    calibration_samples = std::ssize(seen);
    calibration_fingerprint = first_fingerprint(seen);
    calibration.samples = in_batches(seen, model);
    if (calibration_samples < kScantSamples)
      warn(fmt::format("only {} samples of {} are calibrated on; 100 or more give a better model", seen.size(),
                       data.name()));
  } else if (settings.generates_pictures && preprocess) {
    calibration_name = "generated pictures";
    calibration_samples = kGeneratedPictures;
    Dataset data({calibration_name, generated_pictures(*preprocess)}, model, Dataset::Order::as_stored);
    calibration.samples = in_batches(data.take(calibration_samples), model);
  }
  if (calibration.samples.size() > 1) {
    const auto count = std::min(effort.trial_windows, std::ssize(calibration.samples) - 1);
    calibration.trial_samples.assign(calibration.samples.begin(), calibration.samples.begin() + count);
    calibration.probe = calibration.samples[count];
  }
  if (settings.has_data()) {
    Dataset data = open(options.data, options.data_batches, settings.judged_text);
    judge_on(data, data.name());
    data.warn_if_a_sorted_part();
  }

  const size_t dropped = std::erase_if(judged.samples, SeenSamples(seen));
  if (dropped && judged.samples.empty() && settings.has_data())
    fail(
        "every sample of {} is calibrated on, which would flatter the result. Leave out --data, or give other samples.",
        judged.name);
  if (dropped) note(fmt::format("{} samples of {} are calibrated on, and so are not judged on", dropped, judged.name));
}

}  // namespace planish
