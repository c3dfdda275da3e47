#include "planish/evaluate.h"

#include <deque>

#include "api/engine.h"
#include "base/progress.h"
#include "calib/text_data.h"
#include "eval/scoring.h"

namespace planish {

Evaluation evaluate(const std::vector<std::string>& models, const EvaluateOptions& options) {
  constexpr int64_t kUsualWindow = 512;
  Engine::check_backend(options.runtime);
  if (models.empty()) fail<UsageError>("there is no model to evaluate.");
  if (options.context < 0 || options.context == 1 || options.skip < 0 || options.limit < 0)
    fail<UsageError>("the context must be 2 or more, and the skip and the limit must not be negative.");
  const TextData data = options.data.empty() ? builtin_evaluation_text() : read_text_data(options.data);

  ThreadPool threads(options.runtime.threads);
  std::deque<Engine> engines;
  for (const std::string& name : models)
    engines.emplace_back(load_bundle(name, Contents::everything, options.runtime.trust_remote_code), threads);
  const bool has_reference = !options.reference.empty();
  if (has_reference)
    engines.emplace_back(load_bundle(options.reference, Contents::everything, options.runtime.trust_remote_code),
                         threads);

  const std::string data_fingerprint = fingerprint(data);
  for (const Engine& engine : engines) {
    const Bundle& bundle = engine.bundle();
    if (bundle.facts.recipe.find(data_fingerprint) != std::string::npos)
      warn(fmt::format("{} was calibrated on {}, which flatters its scores", bundle.name, data.name));
  }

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
  const Engine& first = engines.front();
  const std::vector<Window> windows = windows_for(first);
  context = std::ssize(windows[0]);
  if (options.skip > context - 2)
    fail<UsageError>("skipping {} positions leaves nothing to score in a window of {} tokens.", options.skip, context);

  std::vector<std::unique_ptr<Decoder>> owned;
  std::vector<Decoder*> decoders;
  for (Engine& engine : engines) {
    if (&engine != &first && (engine.vocabulary() != first.vocabulary() || windows_for(engine) != windows))
      fail(
          "{} and {} have different vocabularies or cut {} into different tokens, so their scores cannot be compared. "
          "Evaluate each alone.",
          first.bundle().name, engine.bundle().name, data.name);
    decoders.push_back(owned.emplace_back(engine.make_decoder(KvCache::pages_for(context))).get());
  }
  Evaluation evaluation{data.name, context, std::ssize(windows),
                        score_windows(std::span(decoders).first(models.size()),
                                      has_reference ? decoders.back() : nullptr, windows, options.skip, threads),
                        engines.front().backend().name()};
  for (size_t index = 0; index < models.size(); ++index) evaluation.results[index].model = models[index];
  return evaluation;
}

}  // namespace planish
