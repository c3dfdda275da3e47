#pragma once

#include <string>

#include "text/word_model.h"

namespace planish {

/// Takes the longest known piece again and again. A word with a part that no piece fits is unknown as a whole.
class WordPiece final : public WordModel {
 public:
  WordPiece(const Spec& spec, Vocabulary vocabulary);

  const Vocabulary& vocabulary() const override { return vocabulary_; }
  void encode(std::string_view word, std::vector<TokenId>& ids) const override;

 private:
  bool append_pieces(std::string_view word, std::vector<TokenId>& ids) const;

  Vocabulary vocabulary_;
  std::string continuing_prefix_;
  int64_t max_characters_;
  size_t longest_token_ = 0;
  TokenId unknown_ = 0;
};

}  // namespace planish
