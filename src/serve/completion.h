#pragma once

#include <mutex>

#include "grammar/token_filter.h"
#include "runtime/sampler.h"
#include "serve/tool_calls.h"
#include "text/text_stream.h"

namespace planish::serve {

/// What all completions of one model share. Any thread may use it.
class Lexicon {
 public:
  Lexicon(Tokenizer text, int64_t rows, std::span<const int64_t> stop_tokens);

  /// Sorted on the first call.
  const SortedTokens& sorted() const;
  /// Learnt on the first call. Each throws if the chat template has none that planish can read.
  const ToolFormat& tool_format() const;

  Tokenizer tokenizer;
  int64_t vocabulary;
  std::vector<TokenId> ending;
  std::vector<TokenId> padding;

 private:
  mutable std::once_flag sorting_;
  mutable std::optional<SortedTokens> sorted_;
  mutable std::mutex probing_;
  mutable std::optional<ToolFormat> tool_format_;
};

/// What the completions of one request share.
struct CompletionSettings {
  int64_t max_tokens = INT64_MAX;
  Sampling sampling;
  std::vector<std::string> stop;
  bool ignores_end_of_text = false;
  /// The text starts afresh, rather than continuing the prompt's.
  bool is_reply = false;
  /// Of generated tokens only, as OpenAI defines them.
  float presence_penalty = 0;
  float frequency_penalty = 0;
  std::vector<std::pair<TokenId, float>> biases;
  /// If set, tokens are scored, each with so many of the likeliest.
  std::optional<int64_t> alternatives;
  bool scores_prompt = false;
  bool shares_prefixes = true;
  /// If set, the text stays in that language of `grammar`.
  std::optional<Grammar::Language> language;
  Grammar grammar;
  /// Special tokens that may come in spite of it.
  std::vector<TokenId> markers;
};

/// By the model's own distribution, before any sampling or constraint.
struct TokenScore {
  float log_probability;
  std::vector<std::pair<TokenId, float>> likeliest;
};

/// One text in the making. It is given the logits of its tokens in order, from next_row() on.
class Completion {
 public:
  /// The seed is raised by `variant`. Throws UsageError for sampling out of range.
  Completion(const Lexicon& lexicon, std::shared_ptr<const CompletionSettings> settings, std::vector<TokenId> prompt,
             int64_t context, uint64_t variant = 0);

  const CompletionSettings& settings() const { return *settings_; }
  /// The prompt's, and then those generated.
  const std::vector<TokenId>& tokens() const { return tokens_; }
  int64_t prompt_length() const { return prompt_length_; }
  int64_t generated() const { return std::ssize(tokens_) - prompt_length_; }
  const std::string& text() const { return text_; }
  /// Nothing for a token that was not scored.
  const TokenScore* score_of(int64_t position) const;
  std::optional<StopReason> stop_reason() const { return stop_reason_; }
  /// Whether its last token is one that ends a text.
  bool has_ending_token() const;

  int64_t next_row() const { return next_row_; }
  void take(std::span<const float> logits);

 private:
  TokenId choose(std::span<const float> logits);
  std::optional<StopReason> append(TokenId token);

  const Lexicon& lexicon_;
  std::shared_ptr<const CompletionSettings> settings_;
  std::vector<TokenId> tokens_;
  int64_t prompt_length_;
  int64_t most_new_;
  int64_t next_row_;
  Sampler sampler_;
  TextStream stream_;
  std::optional<TokenFilter> filter_;
  std::unordered_map<TokenId, int> uses_;
  std::vector<float> adjusted_;
  std::vector<TokenScore> scores_;
  std::string text_;
  std::optional<StopReason> stop_reason_;
};

}  // namespace planish::serve
