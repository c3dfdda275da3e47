#include "serve/completion.h"

#include <cmath>

namespace planish::serve {
namespace {

Sampling with_seed_raised(Sampling sampling, uint64_t variant) {
  // Far apart, so that neighbouring seeds share no choice.
  if (sampling.seed) *sampling.seed += variant * 0x9e3779b97f4a7c15;
  return sampling;
}

TokenScore score_token(std::span<const float> logits, TokenId token, size_t alternatives) {
  const float best = std::ranges::max(logits);
  double total = 0;
  for (const float logit : logits) total += std::exp(logit - best);
  const auto log_probability = [&, shift = std::log(total)](float logit) {
    return static_cast<float>(logit - best - shift);
  };
  TokenScore score{log_probability(logits[token])};
  auto& top = score.likeliest;
  for (TokenId id = 0; alternatives > 0 && id < std::ssize(logits); ++id) {
    if (top.size() == alternatives && logits[id] <= top.back().second) continue;
    if (top.size() == alternatives) top.pop_back();
    top.emplace(std::ranges::find_if(top, [&](const auto& other) { return other.second < logits[id]; }), id,
                logits[id]);
  }
  for (auto& [id, value] : top) value = log_probability(value);
  return score;
}

}  // namespace

Lexicon::Lexicon(Tokenizer text, int64_t rows, std::span<const int64_t> stop_tokens)
    : tokenizer(std::move(text)),
      vocabulary(rows),
      ending(stop_tokens.begin(), stop_tokens.end()),
      padding(padding_tokens(tokenizer, rows)) {
  if (const std::optional<TokenId> end = tokenizer.eos()) ending.push_back(*end);
  std::erase_if(ending, [&](TokenId id) { return id < 0 || id >= rows; });
}

const SortedTokens& Lexicon::sorted() const {
  std::call_once(sorting_, [&] { sorted_.emplace(tokenizer, vocabulary, ending); });
  return *sorted_;
}

const ToolFormat& Lexicon::tool_format() const {
  const std::lock_guard lock(probing_);
  return tool_format_ ? *tool_format_ : tool_format_.emplace(tokenizer);
}

Completion::Completion(const Lexicon& lexicon, std::shared_ptr<const CompletionSettings> settings,
                       std::vector<TokenId> prompt, int64_t context, uint64_t variant)
    : lexicon_(lexicon),
      settings_(std::move(settings)),
      tokens_(std::move(prompt)),
      prompt_length_(std::ssize(tokens_)),
      most_new_(std::min(settings_->max_tokens, context - prompt_length_)),
      next_row_(settings_->scores_prompt ? 0 : prompt_length_ - 1),
      sampler_(with_seed_raised(settings_->sampling, variant), lexicon.padding),
      stream_(lexicon.tokenizer, settings_->is_reply ? std::span<const TokenId>() : tokens_, settings_->stop) {
  if (settings_->language) lexicon.sorted();  // now, rather than while other texts wait
}

const TokenScore* Completion::score_of(int64_t position) const {
  const int64_t index = position - (settings_->scores_prompt ? 1 : prompt_length_);
  return index >= 0 && index < std::ssize(scores_) ? &scores_[index] : nullptr;
}

bool Completion::has_ending_token() const {
  return !settings_->ignores_end_of_text && std::ranges::count(lexicon_.ending, tokens_.back());
}

TokenId Completion::choose(std::span<const float> logits) {
  const CompletionSettings& rules = *settings_;
  if (rules.biases.empty() && uses_.empty() && !rules.language) return sampler_.sample(logits, tokens_);
  adjusted_.assign(logits.begin(), logits.end());
  for (const auto& [id, bias] : rules.biases) adjusted_[id] += bias;
  for (const auto& [id, uses] : uses_)
    adjusted_[id] -= rules.presence_penalty + rules.frequency_penalty * static_cast<float>(uses);
  if (rules.language && !filter_) filter_.emplace(rules.grammar, *rules.language, lexicon_.sorted());
  if (filter_) filter_->restrict(adjusted_, rules.markers);
  return sampler_.sample(adjusted_, tokens_);
}

std::optional<StopReason> Completion::append(TokenId token) {
  tokens_.push_back(token);
  if (settings_->presence_penalty != 0 || settings_->frequency_penalty != 0) ++uses_[token];
  if (has_ending_token()) return StopReason::end_of_text;
  text_ += stream_.push(token);
  if (filter_) filter_->follow(lexicon_.tokenizer.bytes_of(token, true));
  if (stream_.stopped()) return StopReason::stop_string;
  if (filter_ && filter_->is_complete()) return StopReason::end_of_text;
  return generated() == most_new_ ? std::optional(StopReason::max_tokens) : std::nullopt;
}

void Completion::take(std::span<const float> logits) {
  require_finite(logits);
  const int64_t position = ++next_row_;
  if (position == std::ssize(tokens_)) stop_reason_ = most_new_ == 0 ? StopReason::max_tokens : append(choose(logits));
  if (settings_->alternatives && position < std::ssize(tokens_))
    scores_.push_back(score_token(logits, tokens_[position], *settings_->alternatives));
  if (!stop_reason_) return;
  text_ += stream_.finish();
  if (stream_.stopped()) stop_reason_ = StopReason::stop_string;
}

}  // namespace planish::serve
