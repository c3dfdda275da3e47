#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "text/spec.h"
#include "text/vocabulary.h"

namespace planish {

/// The "model" of a tokenizer.json: it turns one pre-tokenized word into ids.
class WordModel {
 public:
  virtual ~WordModel() = default;

  virtual const Vocabulary& vocabulary() const = 0;
  /// Appends to `ids`. `word` is valid UTF-8 and not empty.
  virtual void encode(std::string_view word, std::vector<TokenId>& ids) const = 0;
};

/// Takes the vocabulary and the merges out of `file`.
std::unique_ptr<const WordModel> make_word_model(TokenizerJson& file);

}  // namespace planish
