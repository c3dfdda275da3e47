#include "text/oniguruma.h"

#include <algorithm>
#include <cctype>
#include <vector>

#include "base/error.h"
#include "text/unicode.h"

namespace planish {
namespace {

constexpr int kMaxPatternNesting = 64;

struct RecentCharacters {
  std::string_view property;
  std::string_view ranges;
};

// What Unicode 15 and 16 added. The reference knows these characters, and PCRE2 before 10.45 does not.
constexpr RecentCharacters kRecentCharacters[] = {
    {"lu", "1C89 A7CB-A7CC A7DA A7DC 10D50-10D65"},
    {"ll", "1C8A A7CD A7DB 10D70-10D85 1DF25-1DF2A"},
    {"lm", "10D4E 10D6F 16D40-16D42 16D6B-16D6C 1E030-1E06D 1E4EB"},
    {"lo",
     "105C0-105F3 10D4A-10D4D 10D4F 10EC2-10EC4 1123F-11240 11380-11389 1138B 1138E 11390-113B5 113B7 113D1 113D3 "
     "11BC0-11BE0 11F02 11F04-11F10 11F12-11F33 1342F 13441-13446 13460-143FA 16100-1611D 16D43-16D6A 18CFF 1B132 "
     "1B155 1E4D0-1E4EA 1E5D0-1E5ED 1E5F0 2B739 2EBF0-2EE5D 31350-323AF"},
    {"mn",
     "897 ECE 10D69-10D6D 10EFC-10EFF 11241 113BB-113C0 113CE 113D0 113D2 113E1-113E2 11F00-11F01 11F36-11F3A 11F40 "
     "11F42 11F5A 13440 13447-13455 1611E-16129 1612D-1612F 1E08F 1E4EC-1E4EF 1E5EE-1E5EF"},
    {"mc", "CF3 113B8-113BA 113C2 113C5 113C7-113CA 113CC-113CD 113CF 11F03 11F34-11F35 11F3E-11F3F 11F41 1612A-1612C"},
    {"nd",
     "10D40-10D49 116D0-116E3 11BF0-11BF9 11F50-11F59 16130-16139 16D70-16D79 1CCF0-1CCF9 1E4F0-1E4F9 1E5F1-1E5FA"},
    {"no", "1D2C0-1D2D3"},
    {"pd", "10D6E"},
    {"po", "1B4E-1B4F 1B7F 113D4-113D5 113D7-113D8 11B00-11B09 11BE1 11F43-11F4F 16D6D-16D6F 1E5FF"},
    {"sm", "10D8E-10D8F"},
    {"so",
     "2427-2429 2FFC-2FFF 31E4-31E5 31EF 1CC00-1CCEF 1CD00-1CEB3 1F6DC 1F774-1F776 1F77B-1F77F 1F7D9 1F8B2-1F8BB "
     "1F8C0-1F8C1 1FA75-1FA77 1FA87-1FA89 1FA8F 1FAAD-1FAAF 1FABB-1FABF 1FAC6 1FACE-1FACF 1FADA-1FADC 1FADF "
     "1FAE8-1FAE9 1FAF7-1FAF8 1FBCB-1FBEF"},
    {"cf", "13439-1343F"},
    {"han", "2B739 2EBF0-2EE5D 31350-323AF"},
    {"hiragana", "1B132"},
    {"katakana", "1B155"},
    {"latin", "A7CB-A7CD A7DA-A7DC 1DF25-1DF2A"},
};

// PCRE2's own \s has U+180E too, and its \w lacks marks.
constexpr std::string_view kSpaceMembers = R"(\x{9}-\x{D}\x{85}\p{Z})";
constexpr std::string_view kHexMembers = "0-9a-fA-F";
constexpr std::string_view kLatin1WordMembers = "²³¹¼-¾";  // in \w only outside a class

bool is_general_category(std::string_view name) {
  return !name.empty() && name.size() <= 2 && std::string_view("clmnpsz").find(name[0]) != std::string_view::npos;
}

/// The inside of a PCRE2 class. `name` is in lower case.
std::string property_members(std::string_view name) {
  std::string members;
  if (is_general_category(name)) {
    members = fmt::format("\\p{{{}{}}}", static_cast<char>(std::toupper(name[0])), name.substr(1));
  } else {
    // Without "sc:" a script would take in the punctuation that it shares with others.
    members = fmt::format("\\p{{sc:{}}}", name);
  }
  for (const auto& [property, ranges] : kRecentCharacters) {
    if (property == name || (name.size() == 1 && property.size() == 2 && property.starts_with(name)))
      members += "\\x{" + replace_all(replace_all(ranges, " ", "}\\x{"), "-", "}-\\x{") + "}";
  }
  return members;
}

std::string word_members() {
  return property_members("l") + property_members("m") + property_members("nd") + R"(\p{Nl}\p{Pc}Ⓐ-ⓩ🄰-🅉🅐-🅩🅰-🆉)";
}

/// PCRE2's classes do not nest, so what does not fit into one becomes a group that matches one character.
struct CharacterSet {
  std::string members;
  std::vector<std::string> groups;

  void add(const CharacterSet& other) {
    members += other.members;
    groups.insert(groups.end(), other.groups.begin(), other.groups.end());
  }
  std::string pattern() const {
    if (groups.empty()) return "[" + members + "]";
    std::string choice = members.empty() ? "" : "|[" + members + "]";
    for (const std::string& group : groups) choice += "|" + group;
    return "(?>" + choice.substr(1) + ")";
  }
  CharacterSet negated(bool negate = true) const {
    if (!negate) return *this;
    return {"", {groups.empty() ? "[^" + members + "]" : "(?:(?!" + pattern() + ")(?s:.))"}};
  }
};

class PatternTranslator {
 public:
  explicit PatternTranslator(std::string_view pattern) : rest_(pattern) {}

  std::string translate() {
    std::string result = alternatives();
    if (!rest_.empty()) fail("it has an unmatched ')'");
    return result;
  }

 private:
  bool take(std::string_view text) {
    if (!rest_.starts_with(text)) return false;
    rest_.remove_prefix(text.size());
    return true;
  }

  std::string_view take_until(char end) {
    const size_t length = rest_.find(end);
    if (length == std::string_view::npos) fail("a '{}' is missing", end);
    const std::string_view text = rest_.substr(0, length);
    rest_.remove_prefix(length + 1);
    return text;
  }

  void descend() {
    if (++depth_ > kMaxPatternNesting) fail("it is nested more than {} levels deep", kMaxPatternNesting);
  }

  std::string alternatives() {
    descend();
    std::string result;
    while (!rest_.empty() && rest_.front() != ')') result += take("|") ? "|" : quantified(atom());
    --depth_;
    return result;
  }

  // Quantifiers stack: x{1,3}+ repeats x{1,3}, where PCRE2 would read it as possessive.
  std::string quantified(std::string item) {
    for (int count = 0;; ++count) {
      const std::string suffix = quantifier();
      if (suffix.empty()) return item;
      if (count == kMaxPatternNesting) fail("it has too many quantifiers in a row");
      item = count == 0 ? item + suffix : "(?:" + item + ")" + suffix;
    }
  }

  std::string quantifier() {
    for (const char* plain : {"*?", "+?", "??", "*+", "++", "?+", "*", "+", "?"})
      if (take(plain)) return plain;
    if (!rest_.starts_with('{')) return "";
    const size_t end = rest_.find_first_not_of("0123456789,", 1);
    if (end == std::string_view::npos || rest_[end] != '}') return "";
    const std::string_view bounds = rest_.substr(1, end - 1);
    const auto commas = std::ranges::count(bounds, ',');
    if (commas > 1 || bounds.size() == commas) return "";
    rest_.remove_prefix(end + 1);
    return fmt::format("{{{}{}}}{}", bounds.starts_with(',') ? "0" : "", bounds, commas == 1 && take("?") ? "?" : "");
  }

  std::string atom() {
    if (take("(")) return group();
    if (take("[")) return bracketed().pattern();
    for (const char* same : {".", "^", "$", "\\A", "\\z", "\\Z", "\\R"})
      if (take(same)) return same;
    if (const bool boundary = take("\\b"); boundary || take("\\B")) {
      const std::string word = "[" + word_members() + std::string(kLatin1WordMembers) + "]";
      return fmt::format("(?:(?<={0})(?{1}{0})|(?<!{0})(?{2}{0}))", word, boundary ? '!' : '=', boundary ? '=' : '!');
    }
    if (at_named_set()) return named_set(false).pattern();
    if (!quantifier().empty()) fail("a quantifier has nothing to repeat");
    return literal();
  }

  std::string group() {
    std::string opening = "(?:";
    bool closed = true;
    if (take("?")) {
      constexpr std::string_view kKinds[] = {":", "=", "!", ">", "<=", "<!"};
      const auto* kind = std::ranges::find_if(kKinds, [&](std::string_view text) { return take(text); });
      if (kind != std::end(kKinds)) {
        opening = "(?" + std::string(*kind);
      } else if (take("<")) {
        take_until('>');  // a name, which nothing reads
      } else {
        const std::string_view flags = rest_.substr(0, rest_.find_first_not_of("im-"));
        rest_.remove_prefix(flags.size());
        opening = "(?" + replace_all(flags, "m", "s") + ":";
        // Flags that stand alone open a group that lasts to the end of the enclosing one.
        closed = take(":");
        if (!closed && !take(")")) fail("it has a kind of group that is not supported");
      }
    }
    const std::string body = alternatives();
    if (closed && !take(")")) fail("a ')' is missing");
    return opening + body + ")";
  }

  CharacterSet bracketed() {
    descend();
    const bool negate = take("^");
    std::string conditions;
    CharacterSet set;
    if (take("]")) set.members = "\\]";
    while (!take("]")) {
      if (rest_.empty()) fail("a ']' is missing");
      if (rest_.starts_with("[:")) fail("POSIX classes are not supported");
      if (take("&&")) {
        conditions += "(?=" + std::exchange(set, {}).pattern() + ")";
      } else if (take("[")) {
        set.add(bracketed());
      } else if (at_named_set()) {
        set.add(named_set(true));
      } else {
        set.members += literal();
        if (!rest_.starts_with("-]") && rest_.size() > 1 && take("-")) set.members += "-" + literal();
      }
    }
    --depth_;
    if (!conditions.empty()) set = {"", {"(?:" + conditions + set.pattern() + ")"}};
    return set.negated(negate);
  }

  bool at_named_set() const {
    return rest_.size() > 1 && rest_[0] == '\\' &&
           std::string_view("sSwWdDhHpP").find(rest_[1]) != std::string_view::npos;
  }

  CharacterSet named_set(bool in_class) {
    const int letter = std::tolower(rest_[1]);
    bool negate = letter != rest_[1];
    rest_.remove_prefix(2);
    CharacterSet set;
    if (letter == 's') set.members = kSpaceMembers;
    if (letter == 'h') set.members = kHexMembers;
    if (letter == 'd') set.members = property_members("nd");
    if (letter == 'w') set.members = word_members().append(in_class ? "" : kLatin1WordMembers);
    if (letter == 'p') {
      if (!take("{")) fail("a '{{' is missing after \\p");
      if (take("^")) negate = !negate;
      set.members = property_members(to_lower(take_until('}')));
    }
    return set.negated(negate);
  }

  // Always by number, so that no character gains a meaning in PCRE2.
  std::string literal() {
    if (!take("\\")) return by_number(code_point(take_first_character(rest_)));
    if (rest_.empty()) fail("it ends with a backslash");
    if (take("x{")) return fmt::format("\\x{{{}}}", take_until('}'));
    if (take("u")) return hexadecimal(4);
    // Past 7F, \xHH is a byte of a character, not a code.
    if (rest_.size() > 1 && rest_[1] < '8' && take("x")) return hexadecimal(2);
    const std::string_view character = take_first_character(rest_);
    const size_t control = std::string_view("abtnvfr").find(character);
    if (control != std::string_view::npos) return by_number('\a' + control);
    if (character.size() == 1 && std::isalnum(character[0])) fail("\\{} is not supported", character);
    return by_number(code_point(character));
  }

  std::string hexadecimal(size_t most) {
    const std::string_view digits = rest_.substr(0, std::min(most, rest_.find_first_not_of("0123456789abcdefABCDEF")));
    rest_.remove_prefix(digits.size());
    return fmt::format("\\x{{{}}}", digits);
  }

  static std::string by_number(uint32_t code) { return fmt::format("\\x{{{:X}}}", code); }

  std::string_view rest_;
  int depth_ = 0;
};

}  // namespace

std::string oniguruma_to_pcre2(std::string_view pattern) { return PatternTranslator(pattern).translate(); }

}  // namespace planish
