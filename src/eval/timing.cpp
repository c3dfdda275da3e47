#include "eval/timing.h"

#include <cmath>
#include <numeric>
#include <random>

#include "base/progress.h"
#include "runtime/sampler.h"

namespace planish {

std::vector<TokenId> random_tokens(int64_t count, int64_t vocabulary) {
  std::mt19937_64 random(1);
  std::vector<TokenId> tokens(count);
  for (TokenId& token : tokens) token = static_cast<TokenId>(random() % vocabulary);
  return tokens;
}

GenerationTimer::GenerationTimer(Decoder& decoder, const Workload& workload)
    : decoder_(decoder),
      workload_(workload),
      tokens_(random_tokens(workload.longest_sequence(), decoder.vocabulary())),
      sequences_(workload.batch) {
  if (workload.depth == 0) return;
  for (Sequence& sequence : sequences_) decoder.feed(sequence, std::span(tokens_).first(workload.depth), false);
}

void GenerationTimer::rewind() {
  for (Sequence& sequence : sequences_) decoder_.truncate(sequence, workload_.depth);
}

double GenerationTimer::time_prompt() {
  if (workload_.prompt_tokens == 0) return 0;
  const Stopwatch watch;
  for (Sequence& sequence : sequences_)
    require_finite(decoder_.feed(sequence, std::span(tokens_).subspan(workload_.depth, workload_.prompt_tokens))[0]);
  const double seconds = watch.seconds();
  rewind();
  return static_cast<double>(workload_.batch * workload_.prompt_tokens) / seconds;
}

double GenerationTimer::time_decoding(std::vector<double>& steps) {
  if (workload_.new_tokens == 0) return 0;
  std::vector<Decoder::Extension> extensions;
  extensions.reserve(sequences_.size());
  for (Sequence& sequence : sequences_) extensions.push_back({&sequence});
  const Stopwatch watch;
  for (int64_t index = 0; index < workload_.new_tokens; ++index) {
    const Stopwatch step;
    for (Decoder::Extension& extension : extensions)
      extension.tokens = std::span(tokens_).subspan(workload_.depth + index, 1);
    require_finite(decoder_.step(extensions)[0]);
    steps.push_back(step.seconds());
  }
  const double seconds = watch.seconds();
  rewind();
  return static_cast<double>(workload_.batch * workload_.new_tokens) / seconds;
}

double percentile(std::vector<double> values, double share) {
  if (values.empty()) return 0;
  std::ranges::sort(values);
  const double place = share * static_cast<double>(values.size() - 1);
  return std::lerp(values[static_cast<size_t>(place)], values[static_cast<size_t>(std::ceil(place))],
                   place - std::floor(place));
}

double relative_difference(std::span<const float> logits, std::span<const float> expected) {
  require_finite(logits);
  require_finite(expected);
  // A common offset means nothing to a softmax, and in some models dwarfs the rest.
  const auto mean_of = [](std::span<const float> row) {
    return std::accumulate(row.begin(), row.end(), 0.0) / static_cast<double>(row.size());
  };
  const double mean = mean_of(logits);
  const double expected_mean = mean_of(expected);
  double error = 0;
  double norm = 0;
  for (size_t i = 0; i < logits.size(); ++i) {
    error += std::pow(logits[i] - mean - (expected[i] - expected_mean), 2);
    norm += std::pow(expected[i] - expected_mean, 2);
  }
  return error == 0 ? 0 : std::sqrt(error / norm);
}

}  // namespace planish
