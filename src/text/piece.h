#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer.h"

namespace planish {

/// A stretch of valid UTF-8 on its way through the tokenizer. It lasts only for the call that it is passed to.
struct Piece {
  std::string_view text;
  bool starts_input = false;  ///< Metaspace may mark only the piece that the input starts with.
  /// For each byte, the part of the input that it came from. Null unless that is wanted.
  const TextSpan* origins = nullptr;

  Piece slice(size_t start, size_t end) const {
    return {text.substr(start, end - start), starts_input && start == 0, origins ? origins + start : nullptr};
  }
  /// It must have origins, and must not be empty.
  TextSpan origin() const { return {origins[0].start, origins[text.size() - 1].end}; }
};

using PieceSink = std::function<void(Piece)>;
using TextRewrite = std::function<std::string(std::string_view)>;

/// Holds what a piece was rewritten to.
class PieceStorage {
 public:
  /// `rewrite` must treat each grapheme cluster on its own. `piece` may lie in this storage.
  Piece rewritten(Piece piece, const TextRewrite& rewrite);
  Piece prefixed(Piece piece, std::string_view prefix);
  /// Takes a text that was made from `piece` otherwise, with its origins if that has any.
  Piece hold(Piece piece, std::string text, std::vector<TextSpan> origins);

 private:
  std::string text_;
  std::vector<TextSpan> origins_;
};

}  // namespace planish
