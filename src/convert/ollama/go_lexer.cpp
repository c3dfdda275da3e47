#include "convert/ollama/go_lexer.h"

#include "base/error.h"

namespace planish {
namespace {

constexpr std::string_view kGoSpaces = " \t\r\n";

bool is_go_space(std::string_view text, size_t at) {
  return at < text.size() && kGoSpaces.find(text[at]) != std::string_view::npos;
}

void skip_go_spaces(std::string_view& rest) {
  rest.remove_prefix(std::min(rest.find_first_not_of(kGoSpaces), rest.size()));
}

std::string take_go_string(std::string_view& rest) {
  constexpr std::string_view kEscapes = "nrt\\\"";
  constexpr std::string_view kEscaped = "\n\r\t\\\"";
  const char quote = rest[0];
  std::string word = "\"";
  for (size_t at = 1; at < rest.size(); ++at) {
    if (rest[at] == quote) {
      rest.remove_prefix(at + 1);
      return word;
    }
    if (rest[at] != '\\' || quote == '`') {
      word += rest[at];
      continue;
    }
    const size_t kind = ++at < rest.size() ? kEscapes.find(rest[at]) : std::string_view::npos;
    if (kind == std::string_view::npos) fail("a string has an escape that planish does not know");
    word += kEscaped[kind];
  }
  fail("a string is not closed");
}

// A field of a bracket's result stays joined to the bracket, as in ").Role".
std::string take_go_word(std::string_view& rest) {
  if (rest[0] == '"' || rest[0] == '`') return take_go_string(rest);
  size_t length = std::min(rest.find_first_of(" \t\r\n()|,:=}\"`", 1), rest.size());
  if (rest.starts_with(":=")) length = 2;
  if (std::string_view("(|,=").find(rest[0]) != std::string_view::npos) length = 1;
  const std::string_view word = rest.substr(0, length);
  rest.remove_prefix(length);
  return std::string(word);
}

std::vector<std::string> take_go_action(std::string_view& rest) {
  std::vector<std::string> words;
  while (true) {
    const bool follows_space = is_go_space(rest, 0);
    skip_go_spaces(rest);
    const bool trims = follows_space && rest.starts_with("-}}");
    if (trims || rest.starts_with("}}")) {
      rest.remove_prefix(trims ? 3 : 2);
      if (trims) skip_go_spaces(rest);
      return words;
    }
    const size_t comment_end = rest.starts_with("/*") ? rest.find("*/", 2) : 0;
    if (rest.empty() || comment_end == std::string_view::npos) fail("an action is not closed");
    if (comment_end > 0)
      rest.remove_prefix(comment_end + 2);
    else
      words.push_back(take_go_word(rest));
  }
}

}  // namespace

std::vector<GoPiece> split_go_template(std::string_view source) {
  std::vector<GoPiece> pieces;
  for (size_t open = 0; (open = source.find("{{")) != std::string_view::npos;) {
    std::string_view text = source.substr(0, open);
    source.remove_prefix(open + 2);
    if (source.starts_with('-') && is_go_space(source, 1)) {
      text = text.substr(0, text.find_last_not_of(kGoSpaces) + 1);
      source.remove_prefix(1);
    }
    pieces.push_back({std::string(text), take_go_action(source)});
  }
  pieces.push_back({std::string(source)});
  return pieces;
}

}  // namespace planish
