#pragma once

#include <functional>
#include <string_view>

namespace planish {

/// A stretch of valid UTF-8 on its way through the tokenizer. It lasts only for the call that it is passed to.
struct Piece {
  std::string_view text;
  bool starts_input = false;  ///< Metaspace may mark only the piece that the input starts with.

  Piece slice(size_t start, size_t end) const { return {text.substr(start, end - start), starts_input && start == 0}; }
};

using PieceSink = std::function<void(Piece)>;

}  // namespace planish
