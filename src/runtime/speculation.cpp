#include "runtime/speculation.h"

namespace planish {

Speculation::Speculation(double row_cost, std::span<const TokenId> source, std::span<const TokenId> prompt,
                         DraftModel* draft, double repetition_penalty)
    : row_cost_(row_cost) {
  ngrams_.read(source);
  ngrams_.read(prompt);
  if (draft) draft_.emplace(*draft, prompt, repetition_penalty);
}

void Speculation::follow(TokenId token) {
  ngrams_.follow(token);
  if (draft_) draft_->follow(token);
}

std::vector<TokenId> Speculation::propose(int64_t most) {
  most = std::min(most, kMostTokens);
  std::vector<TokenId> copied = ngrams_.propose(most, row_cost_);
  // A match that is trusted for just one token is a worse guess than a draft's.
  if (!draft_ || copied.size() > 1 || most < 1) return copied;
  std::vector<TokenId> drafted = draft_->propose(most, row_cost_);
  return drafted.empty() ? copied : drafted;
}

}  // namespace planish
