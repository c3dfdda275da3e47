#include "text/jinja/lexer.h"

#include <algorithm>
#include <charconv>

#include "base/error.h"
#include "text/jinja/strings.h"
#include "text/unicode.h"

namespace planish::jinja {
namespace {

class Lexer {
 public:
  explicit Lexer(std::string_view source) : source_(source), rest_(source) {}

  std::vector<Token> run() {
    while (!rest_.empty()) {
      size_t opening = rest_.find('{');
      while (opening != std::string_view::npos && !opens_tag(rest_.substr(opening)))
        opening = rest_.find('{', opening + 1);
      text(std::min(opening, rest_.size()));
      if (take("{{")) {
        code(Kind::print_begin, "}}", Kind::print_end);
      } else if (take("{#")) {
        comment();
      } else if (!rest_.empty() && !raw_block()) {
        skip(2);
        code(Kind::tag_begin, "%}", Kind::tag_end);
      }
    }
    emit(Kind::end, "the end of the template");
    return std::move(tokens_);
  }

 private:
  using Kind = Token::Kind;

  static bool opens_tag(std::string_view text) {
    return text.starts_with("{{") || text.starts_with("{%") || text.starts_with("{#");
  }
  static bool is_digit(char byte) { return byte >= '0' && byte <= '9'; }

  [[noreturn]] void error(std::string_view problem) const { fail("line {}: {}", line_, problem); }
  void emit(Kind kind, std::string_view text) { tokens_.push_back({kind, std::string(text), line_}); }
  char peek(size_t ahead) const { return ahead < rest_.size() ? rest_[ahead] : '\0'; }

  std::string_view skip(size_t length) {
    const std::string_view skipped = rest_.substr(0, length);
    line_ += static_cast<int>(std::ranges::count(skipped, '\n'));
    rest_.remove_prefix(skipped.size());
    return skipped;
  }
  void skip_space() { skip(rest_.size() - strip(rest_, Ends::left).size()); }
  bool take(std::string_view text) { return rest_.starts_with(text) && !skip(text.size()).empty(); }

  /// Emits the text before a tag, less the white space that the tag takes.
  void text(size_t length) {
    const bool starts_line = rest_.data() == source_.data() || rest_.data()[-1] == '\n';
    std::string_view kept = skip(length);
    if (peek(2) == '-') {
      kept = strip(kept, Ends::right);
    } else if (!rest_.empty() && peek(1) != '{' && peek(2) != '+') {
      const size_t last_line = kept.rfind('\n') + 1;
      if ((last_line > 0 || starts_line) && strip(kept.substr(last_line), Ends::left).empty())
        kept = kept.substr(0, last_line);
    }
    if (!kept.empty()) emit(Kind::text, kept);
  }

  /// Takes the end of a tag and the white space that goes with it.
  bool take_closing(std::string_view closing, bool trims_line) {
    const char sign = peek(0) == '-' || (peek(0) == '+' && closing != "}}") ? peek(0) : '\0';
    const size_t sign_length = sign == '\0' ? 0 : 1;
    if (!rest_.substr(sign_length).starts_with(closing)) return false;
    skip(sign_length + closing.size());
    if (sign == '-') skip_space();
    if (sign == '\0' && trims_line) take("\n");
    return true;
  }

  void skip_sign() {
    if (!take("-")) take("+");
  }

  void comment() {
    skip_sign();
    if (rest_.find("#}") == std::string_view::npos) error("a comment is never closed");
    while (!take_closing("#}", true)) skip(1);
  }

  /// The length of "{% name" at the start of `text`, if the tag holds nothing else; otherwise 0.
  static size_t bare_tag(std::string_view text, std::string_view name) {
    std::string_view inside = text.substr(2);
    if (inside.starts_with('-') || inside.starts_with('+')) inside.remove_prefix(1);
    inside = strip(inside, Ends::left);
    if (!inside.starts_with(name)) return 0;
    inside = strip(inside.substr(name.size()), Ends::left);
    const bool closes = inside.starts_with("%}") || inside.starts_with("-%}") || inside.starts_with("+%}");
    return closes ? text.size() - inside.size() : 0;
  }

  bool raw_block() {
    if (skip(bare_tag(rest_, "raw")).empty()) return false;
    take_closing("%}", false);
    size_t end = rest_.find("{%");
    while (end != std::string_view::npos && bare_tag(rest_.substr(end), "endraw") == 0) end = rest_.find("{%", end + 2);
    if (end == std::string_view::npos) error("'raw' is never closed");
    text(end);
    skip(bare_tag(rest_, "endraw"));
    return take_closing("%}", true);
  }

  void code(Kind begin, std::string_view closing, Kind end) {
    skip_sign();
    emit(begin, "");
    int open_braces = 0;  // The "}}" of nested dicts does not end the tag.
    for (skip_space(); open_braces > 0 || !take_closing(closing, end == Kind::tag_end); skip_space()) {
      if (rest_.empty()) error(fmt::format("'{}' is missing", closing));
      if (peek(0) == '{') ++open_braces;
      if (peek(0) == '}') --open_braces;
      token();
    }
    emit(end, closing);
  }

  void token() {
    if (peek(0) == '\'' || peek(0) == '"') return string();
    if (is_digit(peek(0))) return number();
    std::string_view after = rest_;
    for (std::string_view ahead = after; !ahead.empty() && is_word_character(code_point(take_first_character(ahead)));)
      after = ahead;
    if (after.size() < rest_.size()) return emit(Kind::name, skip(rest_.size() - after.size()));
    for (const std::string_view symbol : {"**", "//", "==", "!=", "<=", ">="})
      if (take(symbol)) return emit(Kind::symbol, symbol);
    if (std::string_view("+-*/%~[](){}<>=.:|,").find(peek(0)) == std::string_view::npos)
      error(fmt::format("'{}' is not expected", take_first_character(after)));
    emit(Kind::symbol, skip(1));
  }

  void number() {
    const auto digits_end = [&](size_t at) {
      while (is_digit(peek(at)) || (peek(at) == '_' && is_digit(peek(at + 1)))) ++at;
      return at;
    };
    const size_t whole = digits_end(0);
    size_t length = whole;
    if (rest_.data()[-1] != '.') {  // x.0.1 is two look-ups
      if (peek(length) == '.' && is_digit(peek(length + 1))) length = digits_end(length + 1);
      const size_t exponent = length + (peek(length + 1) == '+' || peek(length + 1) == '-' ? 2 : 1);
      if ((peek(length) == 'e' || peek(length) == 'E') && is_digit(peek(exponent))) length = digits_end(exponent);
    }
    emit(length == whole ? Kind::integer : Kind::real, replace_all(skip(length), "_", ""));
  }

  void string() {
    const std::string_view quote = skip(1);
    std::string value;
    while (!take(quote)) {
      if (rest_.empty()) error("a string is never closed");
      if (take("\\")) {
        escape(value);
      } else {
        value += skip(1);
      }
    }
    emit(Kind::string, value);
  }

  void escape(std::string& value) {
    if (take("\n")) return;
    if (const size_t known = std::string_view("abtnvfr\\'\"").find(peek(0)); known != std::string_view::npos) {
      skip(1);
      value += "\a\b\t\n\v\f\r\\'\""[known];
      return;
    }
    if (peek(0) == 'N') error("characters by name are not supported");
    const bool octal = peek(0) >= '0' && peek(0) <= '7';
    const size_t width = octal ? 3 : take("x") ? 2 : take("u") ? 4 : take("U") ? 8 : 0;
    if (width == 0) return value.push_back('\\');
    const char* first = rest_.data();
    uint32_t code = 0;
    const size_t length =
        std::from_chars(first, first + std::min(width, rest_.size()), code, octal ? 8 : 16).ptr - first;
    if ((!octal && length < width) || code > 0x10FFFF || (code >= 0xD800 && code < 0xE000))
      error("an escape in a string names no character");
    skip(length);
    append_utf8(value, code);
  }

  std::string_view source_;
  std::string_view rest_;
  int line_ = 1;
  std::vector<Token> tokens_;
};

}  // namespace

std::vector<Token> lex(std::string_view source) {
  std::string text = replace_all(replace_all(source, "\r\n", "\n"), "\r", "\n");
  if (text.ends_with('\n')) text.pop_back();
  return Lexer(text).run();
}

}  // namespace planish::jinja
