#pragma once

#include <deque>

#include "runtime/decoder.h"
#include "runtime/guess_odds.h"

namespace planish {

/// A small model that guesses the tokens of a larger one. It keeps its keys and values from one text to the next.
class DraftModel {
 public:
  struct Guess {
    TokenId token = 0;
    float lead = 0;  ///< Of its logit over the next best.
  };

  /// It guesses only ids below `vocabulary`. `cost` is that of its step, in steps of the larger model.
  DraftModel(std::unique_ptr<Decoder> decoder, int64_t context, int64_t vocabulary, double cost);

  double cost() const { return cost_; }
  Decoder& decoder() { return *decoder_; }
  /// The likeliest next token. Of a text longer than its context, it reads the end.
  Guess guess(std::span<const TokenId> text, double repetition_penalty);

 private:
  std::unique_ptr<Decoder> decoder_;
  int64_t context_;
  int64_t vocabulary_;
  double cost_;
  Sequence sequence_;
  std::vector<TokenId> window_;
  std::vector<float> scores_;
};

/// Decides, for one text, when a draft is worth running and which of its guesses are worth checking.
class DraftProposer {
 public:
  DraftProposer(DraftModel& model, std::span<const TokenId> prompt, double repetition_penalty);

  /// A token that the larger model chose.
  void follow(TokenId token);
  /// Up to `most` tokens, for as long as the chance that all are right is above `least_chance`.
  std::vector<TokenId> propose(int64_t most, double least_chance);

 private:
  GuessOdds& odds_of(const DraftModel::Guess& guess);

  DraftModel& model_;
  double repetition_penalty_;
  std::vector<TokenId> text_;
  std::deque<DraftModel::Guess> unscored_;  // for the tokens after the text
  GuessOdds overall_{0.75};
  std::array<GuessOdds, 5> odds_by_lead_{GuessOdds(0.35), GuessOdds(0.45), GuessOdds(0.6), GuessOdds(0.75),
                                         GuessOdds(0.9)};
  int64_t rest_ = 0;  // in tokens, after a wrong guess of a draft that does not pay
  int64_t next_try_ = 0;
};

}  // namespace planish
