#pragma once

#include <optional>
#include <vector>

#include "text/word_model.h"

namespace planish {

/// SentencePiece's default: of all the ways to cut a word into known pieces, the one whose scores add up highest.
class Unigram final : public WordModel {
 public:
  static constexpr size_t kMaxPieceBytes = 1024;

  /// `scores` has an entry for each id.
  Unigram(const Spec& spec, Vocabulary vocabulary, std::vector<double> scores);

  const Vocabulary& vocabulary() const override { return vocabulary_; }
  void encode(std::string_view word, std::vector<TokenId>& ids) const override;

 private:
  /// The last piece of the best way to reach a place in the word.
  struct Step {
    double score = 0;
    uint32_t length = 0;
    TokenId id = 0;
  };

  std::vector<Step> best_steps(std::string_view word) const;
  void append_unknown(std::string_view run, std::vector<TokenId>& ids) const;

  Spec spec_;
  Vocabulary vocabulary_;
  std::vector<double> scores_;
  /// Set at the hash of each start of each piece, so that the search for longer pieces ends early.
  std::vector<bool> starts_;
  TokenId unknown_ = -1;
  double unknown_score_ = 0;
  bool byte_fallback_;
};

}  // namespace planish
