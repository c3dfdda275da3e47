#include "runtime/sampler.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/error.h"

namespace planish {
namespace {

[[noreturn]] void fail_not_finite() {
  fail(
      "the model's logits are NaN or infinite. Either a weight is damaged, which `planish quantize` would name, or a "
      "quantized model's f16 KV cache overflowed: quantize it with --activations float, or run it with "
      "--kv-cache f32.");
}

[[noreturn]] void fail_all_banned() {
  fail("the model has no token that its tokenizer knows. Check that the two belong together.");
}

void require_setting(bool in_range, const char* name, double value, const char* range) {
  if (!in_range) fail<UsageError>("{} is {}, but must be {}.", name, value, range);
}

}  // namespace

void require_finite(std::span<const float> logits) {
  uint32_t largest = 0;
  for (const float logit : logits) largest = std::max(largest, std::bit_cast<uint32_t>(logit) & 0x7fffffffU);
  if (largest >= 0x7f800000U) fail_not_finite();
}

void penalize_repeats(std::span<const float> logits, std::span<const TokenId> history, double penalty,
                      std::vector<float>& scores) {
  scores.assign(logits.begin(), logits.end());
  const auto factor = static_cast<float>(penalty);
  if (factor == 1) return;
  for (const TokenId id : history) scores[id] = logits[id] < 0 ? logits[id] * factor : logits[id] / factor;
}

std::vector<TokenId> padding_tokens(const Tokenizer& tokenizer, int64_t vocabulary) {
  std::vector<TokenId> padding;
  for (TokenId id = 0; id < vocabulary; ++id)
    if (!tokenizer.has_token(id)) padding.push_back(id);
  return padding;
}

Sampler::Sampler(const Sampling& settings, std::vector<TokenId> banned)
    : settings_(settings),
      banned_(std::move(banned)),
      random_(settings.seed ? *settings.seed : std::random_device()()) {
  require_setting(settings.temperature >= 0 && settings.temperature <= 1e3, "the temperature", settings.temperature,
                  "from 0 to 1000");
  require_setting(settings.top_k >= 0, "top-k", static_cast<double>(settings.top_k), "0 or more");
  require_setting(settings.top_p > 0 && settings.top_p <= 1, "top-p", settings.top_p, "above 0 and at most 1");
  require_setting(settings.min_p >= 0 && settings.min_p <= 1, "min-p", settings.min_p, "from 0 to 1");
  require_setting(settings.repetition_penalty >= 1e-3 && settings.repetition_penalty <= 1e3, "the repetition penalty",
                  settings.repetition_penalty, "from 0.001 to 1000");
}

void Sampler::keep_likeliest() {
  const auto likelier = [](const Candidate& a, const Candidate& b) {
    return a.weight != b.weight ? a.weight > b.weight : a.id < b.id;
  };
  if (settings_.top_k > 0 && settings_.top_k < std::ssize(candidates_)) {
    std::ranges::partial_sort(candidates_, candidates_.begin() + settings_.top_k, likelier);
    candidates_.resize(settings_.top_k);
  }
  if (settings_.top_p < 1) {
    double wanted = 0;
    for (const Candidate& candidate : candidates_) wanted += settings_.top_p * candidate.weight;
    // A heap hands out the few that are needed without sorting the long tail.
    const auto rarer = [&](const Candidate& a, const Candidate& b) { return likelier(b, a); };
    std::ranges::make_heap(candidates_, rarer);
    auto rest = candidates_.end();
    for (; wanted > 0 && rest != candidates_.begin(); wanted -= (--rest)->weight)
      std::pop_heap(candidates_.begin(), rest, rarer);
    candidates_.erase(candidates_.begin(), rest);
  }
  std::erase_if(candidates_, [&](const Candidate& candidate) { return candidate.weight < settings_.min_p; });
}

TokenId Sampler::sample(std::span<const float> logits, std::span<const TokenId> history) {
  require_finite(logits);
  penalize_repeats(logits, history, settings_.repetition_penalty, scores_);
  for (const TokenId id : banned_) scores_[id] = -INFINITY;
  const auto best = std::ranges::max_element(scores_);
  if (settings_.temperature == 0) return static_cast<TokenId>(best - scores_.begin());

  candidates_.clear();
  for (TokenId id = 0; id < std::ssize(scores_); ++id) {
    const double log_odds = (scores_[id] - *best) / settings_.temperature;
    if (log_odds > Draw::kNegligibleLogOdds) candidates_.push_back({std::exp(static_cast<float>(log_odds)), id});
  }
  if (candidates_.empty()) fail_all_banned();
  keep_likeliest();
  double total = 0;
  for (const Candidate& candidate : candidates_) total += candidate.weight;
  double point = next_uniform() * total;
  for (const Candidate& candidate : candidates_) {
    point -= candidate.weight;
    if (point < 0) return candidate.id;
  }
  return candidates_.back().id;
}

TokenId Sampler::sample(const Logits& logits, int64_t row, std::span<const TokenId> history) {
  if (!logits.queue) return sample(logits[row], history);
  const Draw::Rules rules{static_cast<float>(settings_.repetition_penalty),
                          static_cast<float>(settings_.temperature),
                          settings_.top_k,
                          settings_.top_p,
                          static_cast<float>(settings_.min_p),
                          next_uniform()};
  if (rules.repetition_penalty == 1) history = {};
  const TokenId token = logits.queue->draw({logits[row].data(), logits.vocabulary, history, banned_, rules});
  if (token == Draw::kNotFinite) fail_not_finite();
  if (token == Draw::kAllBanned) fail_all_banned();
  return token;
}

// The standard's distributions differ between libraries; its generators do not.
double Sampler::next_uniform() { return static_cast<double>(random_() >> 11) * 0x1p-53; }

}  // namespace planish
