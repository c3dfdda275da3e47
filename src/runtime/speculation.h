#pragma once

#include <optional>

#include "runtime/draft_proposer.h"
#include "runtime/ngram_proposer.h"

namespace planish {

/// Proposes the next tokens of one text, for the model to check in one step. A token is proposed if the chance that it
/// saves a step is above what it adds to this one. No clock has a say: a step's size can change the last bits of its
/// logits, and a seed must give the same text every time.
class Speculation {
 public:
  /// With the token before them, they fill the largest small batch.
  static constexpr int64_t kMostTokens = 15;

  /// `row_cost` is what a further token adds to a step, as a share of it. `source` is a text that the model may quote
  /// besides the prompt. `draft` may be null.
  Speculation(double row_cost, std::span<const TokenId> source, std::span<const TokenId> prompt, DraftModel* draft,
              double repetition_penalty);

  void follow(TokenId token);
  std::vector<TokenId> propose(int64_t most);

 private:
  double row_cost_;
  NgramProposer ngrams_;
  std::optional<DraftProposer> draft_;
};

}  // namespace planish
