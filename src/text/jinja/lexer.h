#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace planish::jinja {

struct Token {
  enum class Kind { text, print_begin, print_end, tag_begin, tag_end, name, symbol, string, integer, real, end };

  Kind kind;
  std::string text;  ///< For a string, with its escapes resolved.
  int line;
};

/// Applies white-space control, with `trim_blocks` and `lstrip_blocks` on. The last token is `end`.
std::vector<Token> lex(std::string_view source);

}  // namespace planish::jinja
