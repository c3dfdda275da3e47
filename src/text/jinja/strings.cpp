#include "text/jinja/strings.h"

#include <algorithm>

#include "base/error.h"
#include "text/jinja/format.h"
#include "text/jinja/limits.h"
#include "text/unicode.h"

namespace planish::jinja {
namespace {

size_t count_or_all(const Value& most) { return is_given(most) && most.integer() >= 0 ? most.integer() : SIZE_MAX; }

void add_part(Value::List& parts, std::string_view part) {
  parts.emplace_back(part);
  check_size(parts.size() * sizeof(Value));
}

/// Removes from one end of `text` everything up to the next white space.
std::string_view take_word(std::string_view& text, Ends from) {
  const std::string_view whole = text;
  for (std::string_view rest = text; !rest.empty(); text = rest)
    if (is_python_space(from == Ends::left ? take_first_character(rest) : take_last_character(rest))) break;
  return from == Ends::left ? whole.substr(0, whole.size() - text.size()) : whole.substr(text.size());
}

}  // namespace

bool is_python_space(std::string_view character) {
  const char32_t code = code_point(character);
  return is_white_space(code) || (code >= 0x1C && code <= 0x1F);
}

std::string_view strip(std::string_view text, Ends ends, const Value& characters) {
  const auto goes = [&](std::string_view character) {
    spend_bytes(characters.bytes());
    return is_given(characters) ? characters.text().find(character) != std::string::npos : is_python_space(character);
  };
  for (std::string_view rest = text; ends != Ends::right && !rest.empty() && goes(take_first_character(rest));)
    text = rest;
  for (std::string_view rest = text; ends != Ends::left && !rest.empty() && goes(take_last_character(rest));)
    text = rest;
  return text;
}

Value::List split(std::string_view text, const Value& separator, const Value& most, Ends from) {
  const size_t cuts = count_or_all(most);
  Value::List parts;
  if (is_given(separator)) {
    const std::string& mark = separator.text();
    if (mark.empty()) fail("a string is split at an empty separator");
    while (parts.size() < cuts) {
      const size_t at = from == Ends::left ? text.find(mark) : text.rfind(mark);
      if (at == std::string_view::npos) break;
      const std::string_view before = text.substr(0, at);
      const std::string_view after = text.substr(at + mark.size());
      add_part(parts, from == Ends::left ? before : after);
      text = from == Ends::left ? after : before;
    }
    add_part(parts, text);
  } else {
    for (text = strip(text, from); !text.empty() && parts.size() < cuts; text = strip(text, from))
      add_part(parts, take_word(text, from));
    if (!text.empty()) add_part(parts, text);
  }
  if (from == Ends::right) std::ranges::reverse(parts);
  return parts;
}

Value::List split_lines(std::string_view text, bool keep_ends) {
  constexpr std::u32string_view kLineEnds = U"\n\v\f\r\x1C\x1D\x1E\x85\x2028\x2029";
  Value::List lines;
  for (std::string_view rest = text; !rest.empty();) {
    const size_t length = text.size() - rest.size();
    const char32_t code = code_point(take_first_character(rest));
    if (kLineEnds.find(code) == std::u32string_view::npos) continue;
    if (code == '\r' && rest.starts_with('\n')) rest.remove_prefix(1);
    add_part(lines, text.substr(0, keep_ends ? text.size() - rest.size() : length));
    text = rest;
  }
  if (!text.empty()) add_part(lines, text);
  return lines;
}

std::string replace(std::string_view text, std::string_view from, std::string_view to, const Value& most) {
  std::string result;
  for (size_t left = count_or_all(most); left > 0; --left) {
    const size_t at = text.find(from);
    if (at == std::string_view::npos) break;
    spend_steps(1);
    check_size(result.append(text.substr(0, at)).append(to).size());
    text.remove_prefix(at + from.size());
    if (!from.empty()) continue;
    if (text.empty()) break;
    result += take_first_character(text);
  }
  return result.append(text);
}

std::string capitalize(std::string_view text) {
  if (text.empty()) return "";
  const std::string upper = to_upper(take_first_character(text));
  std::string_view tail = upper;  // ß becomes Ss
  const std::string head(take_first_character(tail));
  return head + to_lower(tail) + to_lower(text);
}

bool is_lower(std::string_view text) { return to_lower(text) == text && to_upper(text) != text; }
bool is_upper(std::string_view text) { return to_upper(text) == text && to_lower(text) != text; }

std::string join(const Value::List& items, std::string_view separator) {
  std::string result;
  for (const Value& item : items) {
    if (&item != items.data()) result += separator;
    check_size((result += to_text(item)).size());
  }
  return result;
}

}  // namespace planish::jinja
