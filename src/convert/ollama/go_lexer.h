#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace planish {

/// A stretch of a Go template: text, and the action that follows it.
struct GoPiece {
  std::string text;
  /// Operators, names with their fields, numbers, and strings, which start with " and have no escapes or closing quote.
  /// None for a comment and for the last piece.
  std::vector<std::string> words;
};

/// White space that the actions trim is gone from the text. Throws if the template is malformed.
std::vector<GoPiece> split_go_template(std::string_view source);

}  // namespace planish
