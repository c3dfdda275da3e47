// The regular expressions of JSON Schema. Where dialects disagree about characters beyond ASCII, as for \w, none is
// written, so that the text matches in all of them.

#include <charconv>
#include <optional>

#include "base/error.h"
#include "base/strings.h"
#include "grammar/json_text.h"
#include "text/unicode.h"

namespace planish {
namespace {

class PatternReader {
 public:
  using Language = Grammar::Language;

  PatternReader(Grammar& grammar, std::string_view pattern) : g_(grammar), pattern_(pattern), rest_(pattern) {}

  Language whole() {
    const Language any = g_.repeat(any_json_character(g_));
    std::vector<Language> choices;
    do {
      const Language before = take("^") ? Grammar::kEmptyText : any;
      const Language middle = items(0);
      choices.push_back(g_.sequence({before, middle, take("$") ? Grammar::kEmptyText : any}));
    } while (take("|"));
    if (!rest_.empty()) refuse("a stray bracket, or an anchor in its middle");
    return g_.either(choices);
  }

 private:
  static constexpr int kDeepestGroup = 32;
  static constexpr size_t kMostListedCharacters = 32768;

  struct Characters {
    std::bitset<128> ascii;
    std::vector<char32_t> others;
    bool has_all_others = false;
    bool may_have_others = false;
  };

  [[noreturn]] void refuse(std::string_view cause) const {
    fail("the pattern '{}' has {}, which planish cannot follow. Simplify it.", printable(pattern_), cause);
  }

  bool take(std::string_view text) {
    const bool is_next = rest_.starts_with(text);
    if (is_next) rest_.remove_prefix(text.size());
    return is_next;
  }

  std::optional<int32_t> number(int base = 10, size_t digits = 9) {
    uint32_t value = 0;
    const std::string_view text = rest_.substr(0, digits);
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value, base);
    const size_t length = end - text.data();
    if (base == 16 && length != digits) refuse("an escape with too few digits");
    rest_.remove_prefix(length);
    return error == std::errc() ? std::optional<int32_t>(value) : std::nullopt;
  }

  void add_range(Characters& set, char32_t first, char32_t last) const {
    if (first > last) refuse("a range that runs backwards");
    for (char32_t code = first; code <= last; ++code) {
      if (set.others.size() == kMostListedCharacters) refuse("too wide a range beyond ASCII");
      if (code < 128)
        set.ascii.set(code);
      else if (code < 0xD800 || code > 0xDFFF)
        set.others.push_back(code);
    }
  }

  /// Gives one character, or else adds a class such as \d to `set`.
  std::optional<char32_t> member(Characters& set) {
    const bool is_escaped = take("\\");
    if (rest_.empty()) refuse("an early end");
    const char32_t code = code_point(take_first_character(rest_));
    if (!is_escaped || code >= 128 || !std::isalnum(static_cast<int>(code))) return code;
    if (code == 'x' || code == 'u') return *number(16, code == 'x' ? 2 : 4);
    if (const size_t at = std::u32string_view(U"tnvfr").find(code); at != std::string::npos) return '\t' + at;
    const int kind = std::tolower(static_cast<int>(code));
    if (kind != 'd' && kind != 'w' && kind != 's') refuse(fmt::format("the escape \\{}", static_cast<char>(code)));
    for (int one = 0; one < 128; ++one) {
      const bool is_member = kind == 'd'   ? std::isdigit(one)
                             : kind == 's' ? std::isspace(one)
                                           : std::isalnum(one) || one == '_';
      const bool is_disputed = kind == 's' && one >= 0x1C && one <= 0x1F;
      if (is_member == (std::cmp_equal(kind, static_cast<uint32_t>(code))) && !is_disputed) set.ascii.set(one);
    }
    set.may_have_others = true;
    return std::nullopt;
  }

  Characters bracketed() {
    Characters set;
    const bool is_negated = take("^");
    while (!take("]")) {
      const std::optional<char32_t> first = member(set);
      if (!first) continue;
      const std::optional<char32_t> last = !rest_.starts_with("-]") && take("-") ? member(set) : first;
      if (!last) refuse("a range that ends in a class");
      add_range(set, *first, *last);
    }
    if (!is_negated) return set;
    if (set.may_have_others) add_range(set, 0x1C, 0x1F);
    return {.ascii = ~set.ascii, .has_all_others = set.others.empty() && !set.may_have_others};
  }

  Language language_of(const Characters& set) {
    std::vector<Language> choices{json_character(g_, set.ascii, set.has_all_others)};
    for (const char32_t code : set.others) {
      std::string text;
      append_utf8(text, code);
      choices.push_back(g_.literal(text));
    }
    return g_.either(choices);
  }

  Language group(int depth) {
    if (depth == kDeepestGroup) refuse("groups nested too deeply");
    if (!take("?:") && take("?")) refuse("a look-around, a name or a flag");
    std::vector<Language> choices;
    do choices.push_back(items(depth + 1));
    while (take("|"));
    if (!take(")")) refuse("an open bracket, or an anchor in a group");
    return g_.either(choices);
  }

  Language atom(int depth) {
    if (take("(")) return group(depth);
    if (take("[")) return language_of(bracketed());
    if (take(".")) return language_of({.ascii = ~std::bitset<128>().set('\n').set('\r'), .has_all_others = true});
    if (std::string_view("^*+?").find(rest_[0]) != std::string::npos) refuse(fmt::format("a misplaced {}", rest_[0]));
    Characters set;
    if (const std::optional<char32_t> code = member(set)) add_range(set, *code, *code);
    return language_of(set);
  }

  Language repeated(Language part) {
    if (take("{")) {
      const std::optional<int32_t> least = number();
      const std::optional<int32_t> most = take(",") ? number() : least;
      if (!least || !take("}")) refuse("a malformed count");
      part = g_.repeat(part, *least, most.value_or(Grammar::kUnbounded));
    } else if (take("?")) {
      part = g_.optional(part);
    } else if (const bool is_needed = take("+"); is_needed || take("*")) {
      part = g_.repeat(part, is_needed);
    }
    take("?");  // a lazy count matches the same texts
    return part;
  }

  Language items(int depth) {
    std::vector<Language> parts;
    while (!rest_.empty() && std::string_view("|)$").find(rest_[0]) == std::string::npos)
      parts.push_back(repeated(atom(depth)));
    Language all = Grammar::kEmptyText;
    for (; !parts.empty(); parts.pop_back()) all = g_.sequence(parts.back(), all);
    return all;
  }

  Grammar& g_;
  std::string_view pattern_;
  std::string_view rest_;
};

}  // namespace

Grammar::Language json_pattern(Grammar& grammar, std::string_view pattern) {
  return PatternReader(grammar, pattern).whole();
}

}  // namespace planish
