#include "planish/evaluate.h"

#include <deque>

#include "api/encoder_decoder.h"
#include "api/sample_judge.h"
#include "base/json.h"
#include "eval/text_differences.h"

namespace planish {
namespace {

// The reference, if there is one, is the last.
using Engines = std::deque<Engine>;

constexpr int64_t kUsualWindow = 512;

void warn_if_made_with(const std::string& fingerprint, const std::string& data, const Engines& engines) {
  for (const Engine& engine : engines) {
    const Bundle& bundle = engine.bundle();
    if (bundle.facts.recipe.find(fingerprint) == std::string::npos) continue;
    const Json recipe = parse_json(bundle.facts.recipe, bundle.name);
    const auto is_under = [&](const char* key) { return recipe.contains(key) && recipe[key] == fingerprint; };
    warn(fmt::format("{} was {} on {}, which flatters its scores", bundle.name,
                     is_under("search_fingerprint")        ? "fitted to its budget"
                     : is_under("calibration_fingerprint") ? "calibrated"
                                                           : "made from a model that was fitted",
                     data));
  }
}

Evaluation evaluate_on_text(Engines& engines, const TextData& data, const EvaluateOptions& options) {
  const bool has_reference = !options.reference.empty();
  ThreadPool& threads = engines.front().threads();
  warn_if_made_with(fingerprint(data), data.name, engines);
  if (!options.preprocess.empty()) warn("a language model takes no images, so --preprocess has no effect");

  int64_t context = options.context ? options.context : kUsualWindow;
  for (const Engine& engine : engines) {
    if (!options.context) context = std::min(context, engine.bundle().facts.context);
    engine.check_length(context, "a window");
  }
  const auto windows_for = [&](const Engine& engine) {
    std::vector<Window> windows = cut_windows(data, engine.tokenizer(), context);
    if (options.limit && options.limit < std::ssize(windows)) windows.resize(options.limit);
    return windows;
  };
  const Engine& first = has_reference ? engines.back() : engines.front();
  const std::vector<Window> windows = windows_for(first);
  context = std::ssize(windows[0]);
  if (options.skip > context - 2)
    fail<UsageError>("skipping {} positions leaves nothing to score in a window of {} tokens.", options.skip, context);

  std::vector<std::unique_ptr<Decoder>> owned;
  std::vector<Decoder*> decoders;
  for (Engine& engine : engines) {
    if (&engine != &first &&
        (engine.vocabulary() != first.vocabulary() || (!has_reference && windows_for(engine) != windows)))
      fail(
          "{} and {} have different vocabularies or cut {} into different tokens, so their scores cannot be compared. "
          "Evaluate each alone.",
          first.bundle().name, engine.bundle().name, data.name);
    decoders.push_back(owned.emplace_back(engine.make_decoder(pages_for(context))).get());
  }
  return {data.name, context, std::ssize(windows),
          score_windows(std::span(decoders).first(engines.size() - has_reference),
                        has_reference ? decoders.back() : nullptr, windows, options.skip, threads),
          engines.front().backend_name()};
}

Evaluation evaluate_on_samples(Engines& engines, const TextData* text, const EvaluateOptions& options) {
  Engine& first = engines.front();
  if (options.data.empty() && !options.data_batches)
    fail<UsageError>("{} is no language model, so it needs samples. Give some with --data.", first.bundle().name);
  if (options.context || options.skip)
    fail<UsageError>("--context and --skip are for language models. Leave them out.");
  std::vector<Engine*> all;
  for (Engine& engine : engines) all.push_back(&engine);
  Engine* reference = options.reference.empty() ? nullptr : all.back();
  const auto tokenizer = [&]() -> const Tokenizer& {
    if (reference && reference->has_tokenizer()) return reference->tokenizer();
    const auto found = std::ranges::find_if(engines, &Engine::has_tokenizer);
    const Engine& holder = found == engines.end() ? first : *found;
    for (const Engine& engine : engines)
      if (engine.has_tokenizer() &&
          engine.bundle().tokenizer.tokenizer_json != holder.bundle().tokenizer.tokenizer_json)
        fail("{} and {} have different tokenizers. Evaluate each alone.", holder.bundle().name, engine.bundle().name);
    return holder.tokenizer();
  };
  const BatchSource answered = EncoderDecoder::answered_samples(*all.back(), options.data, text);
  Dataset data({options.data, answered ? answered : options.data_batches, preprocess_for(options.preprocess, all),
                tokenizer, text},
               first.bundle().graph, Dataset::Order::as_stored);
  SampleJudge judge({all.data(), all.size() - (reference ? 1 : 0)}, reference, data.named_classes());
  const auto label_fault = [&] { return data.label_fault().empty() ? judge.label_fault() : data.label_fault(); };

  const int64_t limit = options.limit ? options.limit : INT64_MAX;
  Progress progress("Measuring accuracy", data.size() ? std::min(data.size(), limit) : options.limit);
  std::optional<Example> example;
  for (int64_t count = 0; count < limit && (example = data.next()); ++count, progress.advance()) {
    warn_if_made_with(example->fingerprint(), "samples of " + data.name(), engines);
    judge.add(*example);
    if (reference) continue;
    if (!label_fault().empty()) fail("cannot score the labels of {}: {}", data.name(), label_fault());
    if (example->labels.empty())
      fail("there are no labels in {}, and so nothing to score. Add some, or give a --reference.", data.name());
  }
  data.warn_if_a_sorted_part();
  if (!label_fault().empty()) warn("labels are left out: " + label_fault());
  Evaluation evaluation{.data = data.name(), .results = judge.scores(), .backend = first.backend_name()};
  if (reference) evaluation.results.pop_back();
  return evaluation;
}

// Pieces of whole lines, so that one fault does not count against a whole book.
std::vector<std::string> pieces_of(const TextData& data) {
  constexpr size_t kLeastBytes = 500;
  constexpr size_t kMostPieces = 2000;
  std::vector<std::string> pieces;
  for (const Document& document : data.documents) {
    for (size_t start = 0; start < document.text.size() && pieces.size() < kMostPieces; start += pieces.back().size())
      pieces.push_back(document.text.substr(start, document.text.find('\n', start + kLeastBytes) - start));
  }
  return pieces;
}

void compare_tokenizers(const Engines& engines, const TextData& data, std::vector<Scores>& results) try {
  const Engine& reference = engines.back();
  for (size_t index = 0; index < results.size(); ++index) {
    if (!reference.has_tokenizer() || !engines[index].has_tokenizer()) continue;
    const Tokenizer& tokenizer = engines[index].tokenizer();
    results[index].token_differences = token_differences(tokenizer, reference.tokenizer(), pieces_of(data));
    results[index].template_differences = template_differences(tokenizer, reference.tokenizer());
  }
} catch (const Error& error) {  // the scores may have needed no tokenizer
  warn(fmt::format("the tokenizers were not compared: {}", error.what()));
}

}  // namespace

Evaluation evaluate(const std::vector<std::string>& models, const EvaluateOptions& options) {
  constexpr int64_t kMostTokens = 64'000'000;
  Engine::check_backend(options.runtime);
  if (models.empty()) fail<UsageError>("there is no model to evaluate.");
  if (options.context < 0 || options.context == 1 || options.skip < 0 || options.limit < 0)
    fail<UsageError>("the context must be 2 or more, and the skip and the limit must not be negative.");
  if (options.data_batches && !options.data.empty())
    fail<UsageError>("give data as a path or as batches, not as both.");
  std::optional<TextData> text = read_if_text(options.data);

  ThreadPool threads(options.runtime.threads);
  Engines engines;
  const auto add = [&](const std::string& name, Purpose purpose) {
    // A reference in simulated FP16 would hide what that costs.
    RuntimeOptions runtime = options.runtime;
    if (purpose == Purpose::exactness && runtime.backend == "pim") runtime.backend = runtime.pim.host;
    engines.emplace_back(load_to_run(name, runtime, purpose), threads, runtime,
                         options.context ? options.context : kUsualWindow);
  };
  for (const std::string& name : models) add(name, Purpose::running);
  if (!options.reference.empty()) add(options.reference, Purpose::exactness);

  const bool is_on_text = engines.front().is_language_model();
  if (is_on_text && !text)
    text = options.data_batches || !options.data.empty()
               ? read_token_data(options.data, options.data_batches, kMostTokens)
               : builtin_evaluation_text();
  Evaluation evaluation = is_on_text ? evaluate_on_text(engines, *text, options)
                                     : evaluate_on_samples(engines, text ? &*text : nullptr, options);
  for (size_t index = 0; index < models.size(); ++index) {
    Scores& scores = evaluation.results[index];
    scores.model = models[index];
    scores.bytes = engines[index].bundle().bytes;
    scores.precision = precision_of(engines[index].bundle());
  }
  if (!options.reference.empty())
    compare_tokenizers(engines, text ? *text : builtin_evaluation_text(), evaluation.results);
  return evaluation;
}

}  // namespace planish
