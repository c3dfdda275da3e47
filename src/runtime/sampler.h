#pragma once

#include <random>
#include <span>
#include <vector>

#include "compiler/device.h"
#include "planish/generation.h"
#include "text/tokenizer.h"

namespace planish {

/// Rows of logits, valid until the decoder's next step.
struct Logits {
  const float* data = nullptr;
  int64_t rows = 0;
  int64_t vocabulary = 0;
  /// Set if they are in the memory of its device.
  Queue* queue = nullptr;

  std::span<const float> operator[](int64_t row) const {
    return {data + row * vocabulary, static_cast<size_t>(vocabulary)};
  }
};

/// Throws if a logit is NaN or infinite, rather than let it pass for a prediction.
void require_finite(std::span<const float> logits);

/// Fills `scores` with the logits, those of the tokens in `history` lowered by the repetition penalty.
void penalize_repeats(std::span<const float> logits, std::span<const TokenId> history, double penalty,
                      std::vector<float>& scores);

/// The rows of a model that stand for no token.
std::vector<TokenId> padding_tokens(const Tokenizer& tokenizer, int64_t vocabulary);

class Sampler {
 public:
  /// `banned` are never chosen. Throws UsageError for settings out of range.
  Sampler(const Sampling& settings, std::vector<TokenId> banned = {});

  /// `history` is what the repetition penalty applies to.
  TokenId sample(std::span<const float> logits, std::span<const TokenId> history);
  /// On the side where they are. A device follows the same rules, but gives a seed other tokens.
  TokenId sample(const Logits& logits, int64_t row, std::span<const TokenId> history);

 private:
  struct Candidate {
    float weight;
    TokenId id;
  };
  void keep_likeliest();
  double next_uniform();

  Sampling settings_;
  std::vector<TokenId> banned_;
  std::mt19937_64 random_;
  std::vector<float> scores_;
  std::vector<Candidate> candidates_;
};

}  // namespace planish
