#pragma once

#include <array>
#include <unordered_map>

#include "runtime/guess_odds.h"
#include "text/tokenizer.h"

namespace planish {

/// Guesses that a text goes on as it did where its last tokens appeared before. A guess is free, so it learns from
/// every token how far to trust a match of each length, also while it proposes nothing.
class NgramProposer {
 public:
  /// Text that was given, which says nothing of how the model writes.
  void read(std::span<const TokenId> tokens);
  /// A token that the model chose.
  void follow(TokenId token);
  /// Up to `most` tokens, for as long as the chance that all are right is above `least_chance`.
  std::vector<TokenId> propose(int64_t most, double least_chance) const;

 private:
  static constexpr size_t kLongestKey = 4;
  static constexpr size_t kLongestMatch = 16;

  static size_t kind_of(size_t match_length);
  void append(TokenId token);
  size_t match_length_at(size_t place) const;

  std::vector<TokenId> text_;
  std::unordered_map<uint64_t, size_t> place_after_;  // by the hash of an n-gram, for its latest appearance
  size_t place_ = 0;                                  // of the guess
  size_t match_length_ = 0;                           // 0 if there is no guess
  std::array<GuessOdds, 6> odds_{GuessOdds(0.1),  GuessOdds(0.25), GuessOdds(0.4),
                                 GuessOdds(0.55), GuessOdds(0.7),  GuessOdds(0.85)};
};

}  // namespace planish
