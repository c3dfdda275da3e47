#pragma once

#include <functional>
#include <string>
#include <vector>

#include "text/piece.h"
#include "text/spec.h"

namespace planish {

/// The "pre_tokenizer" of a tokenizer.json: it cuts text into the words that the model sees.
class PreTokenizer {
 public:
  using Step = std::function<void(Piece, const PieceSink&)>;

  explicit PreTokenizer(const Spec& spec);

  /// No word is empty.
  void split(Piece piece, const PieceSink& word) const { split_from(0, piece, word); }

 private:
  void split_from(size_t step, Piece piece, const PieceSink& word) const;

  std::vector<Step> steps_;
};

/// The settings that Metaspace's pre-tokenizer and decoder share.
struct Metaspace {
  enum class Prepend { always, first, never };

  explicit Metaspace(const Spec& spec);

  std::string replacement;
  Prepend prepend = Prepend::always;
};

}  // namespace planish
