#include "text/jinja/format.h"

#include <fmt/format.h>
#include <utf8proc.h>

#include <algorithm>
#include <cctype>
#include <cmath>

#include "base/error.h"
#include "text/jinja/limits.h"
#include "text/jinja/operators.h"
#include "text/unicode.h"

namespace planish::jinja {
namespace {

std::string float_repr(double value) {
  if (std::isnan(value)) return "nan";
  const std::string text = fmt::format("{}", value);
  return text.find_first_of(".ei") == std::string::npos ? text + ".0" : text;
}

std::string string_repr(std::string_view text) {
  const bool has_single = text.find('\'') != std::string_view::npos;
  const char quote = has_single && text.find('"') == std::string_view::npos ? '"' : '\'';
  std::string result(1, quote);
  while (!text.empty()) {
    const std::string_view character = take_first_character(text);
    const uint32_t code = code_point(character);
    const utf8proc_category_t category = utf8proc_category(static_cast<int32_t>(code));
    if (code == quote || code == '\\') {
      result.append("\\").append(character);
    } else if (code == '\n' || code == '\r' || code == '\t') {
      result += code == '\n' ? "\\n" : code == '\r' ? "\\r" : "\\t";
    } else if (code == ' ' || (category != UTF8PROC_CATEGORY_CN && category < UTF8PROC_CATEGORY_ZS)) {
      result += character;
    } else {
      result += fmt::format(fmt::runtime(code < 0x100     ? "\\x{:02x}"
                                         : code < 0x10000 ? "\\u{:04x}"
                                                          : "\\U{:08x}"),
                            code);
    }
  }
  return result + quote;
}

std::string container_repr(const Value& value) {
  std::string inside;
  const auto next = [&]() -> std::string& { return inside += inside.empty() ? "" : ", "; };
  if (value.is_dict()) {
    for (const auto& [key, item] : value.dict()) next() += repr(key) + ": " + repr(item);
    return "{" + inside + "}";
  }
  for (const Value& item : value.list()) next() += repr(item);
  if (value.is_list(ListKind::list)) return "[" + inside + "]";
  if (value.is_list(ListKind::tuple)) return "(" + inside + (value.list().size() == 1 ? ",)" : ")");
  fail("{} cannot be printed; pass it through the filter 'list'", value.type_name());
}

/// `spec` is in Python's format language, which fmt shares.
std::string with_format_spec(const Value& value, std::string_view spec) {
  if (spec.empty()) return to_text(value);
  const auto is_digit = [](char byte) { return byte >= '0' && byte <= '9'; };
  if (std::ranges::count_if(spec, is_digit) > 6) fail("the format '{}' is too wide", spec);
  const std::string pattern = fmt::format("{{:{}}}", spec);
  const bool as_float = value.is_float() || std::string_view("eEfFgG").find(spec.back()) != std::string_view::npos;
  try {
    if (as_float) return fmt::format(fmt::runtime(pattern), value.number());
    if (value.is_integer()) return fmt::format(fmt::runtime(pattern), value.integer());
    return fmt::format(fmt::runtime(pattern), value.text());
  } catch (const fmt::format_error&) {
    fail("the format '{}' is not supported for {}", spec, value.type_name());
  }
}

/// `conversion` is what follows a '%', such as "-5d".
std::string percent_field(const Value& value, std::string_view conversion) {
  const size_t flag_count = conversion.find_first_not_of("-+ #0");
  const auto has = [&](char flag) { return conversion.substr(0, flag_count).find(flag) != std::string_view::npos; };
  const std::string_view width = conversion.substr(flag_count, conversion.size() - flag_count - 1);
  const char type = conversion.back();
  if (type == 's' || type == 'r')
    return with_format_spec(type == 's' ? to_text(value) : repr(value), (has('-') ? "<" : ">") + std::string(width));
  const bool decimal = type == 'd' || type == 'i';
  const std::string spec =
      fmt::format("{}{}{}{}{}{}", has('-') ? "<" : "",
                  has('+')   ? "+"
                  : has(' ') ? " "
                             : "",
                  has('#') ? "#" : "", has('0') && !has('-') ? "0" : "", width, decimal ? 'd' : type);
  return with_format_spec(decimal ? Value(truncated(value)) : value, spec);
}

const Value& brace_argument(std::string_view name, const Arguments& arguments, size_t& next) {
  for (const auto& [key, value] : arguments.named)
    if (key == name) return value;
  if (name.size() > 4 || name.find_first_not_of("0123456789") != std::string_view::npos)
    fail("the format field '{}' has no argument", name);
  const size_t index = name.empty() ? next++ : std::stoul(std::string(name));
  if (index >= arguments.positional.size()) fail("a format has more fields than arguments");
  return arguments.positional[index];
}

}  // namespace

std::string to_text(const Value& value) {
  if (value.is_undefined()) return "";
  if (!value.is_text()) return repr(value);
  spend_bytes(value.bytes());
  return value.text();
}

std::string repr(const Value& value) {
  spend_steps(1 + static_cast<int64_t>(value.bytes() / 16));
  if (value.is_undefined()) return "Undefined";
  if (value.is_none()) return "None";
  if (value.is_bool()) return value.truthy() ? "True" : "False";
  if (value.is_integer()) return std::to_string(value.integer());
  if (value.is_float()) return float_repr(value.number());
  if (value.is_text()) return string_repr(value.text());
  if (value.is_object()) fail("a function, namespace or loop cannot be printed");
  return container_repr(value);
}

std::string percent_format(std::string_view pattern, const Value& values) {
  const Value::List items = values.is_list(ListKind::tuple) ? values.list() : Value::List{values};
  size_t used = 0;
  std::string result;
  for (size_t at = pattern.find('%'); at != std::string_view::npos; at = pattern.find('%')) {
    result += pattern.substr(0, at);
    pattern.remove_prefix(at + 1);
    const Value* value = nullptr;
    if (const size_t end = pattern.starts_with('(') ? pattern.find(')') : pattern.npos; end != pattern.npos) {
      value = values.dict().find(pattern.substr(1, end - 1));
      if (value == nullptr) fail("the format field '{}' has no value", pattern.substr(1, end - 1));
      pattern.remove_prefix(end + 1);
    }
    const size_t type = pattern.find_first_not_of("-+ #.0123456789");
    if (type == std::string_view::npos || std::string_view("%srdixXoeEfFgG").find(pattern[type]) == pattern.npos)
      fail("a '%' format is incomplete or not supported");
    if (pattern[type] != '%' && value == nullptr) {
      if (used == items.size()) fail("a format has more fields than values");
      value = &items[used++];
    }
    result += value == nullptr ? "%" : percent_field(*value, pattern.substr(0, type + 1));
    check_size(result.size());
    pattern.remove_prefix(type + 1);
  }
  if (used < items.size() && !values.is_dict()) fail("a format has fewer fields than values");
  return result.append(pattern);
}

std::string brace_format(std::string_view pattern, const Arguments& arguments) {
  size_t next = 0;
  std::string result;
  for (size_t at = pattern.find_first_of("{}"); at != std::string_view::npos; at = pattern.find_first_of("{}")) {
    result += pattern.substr(0, at);
    pattern.remove_prefix(at);
    if (pattern.starts_with("{{") || pattern.starts_with("}}")) {
      result += pattern.front();
      pattern.remove_prefix(2);
      continue;
    }
    const size_t end = pattern.find_first_of("{}", 1);
    if (pattern.front() == '}' || end == std::string_view::npos || pattern[end] == '{')
      fail("a format has unmatched or nested braces");
    std::string_view name = pattern.substr(1, end - 1);
    const size_t colon = name.find(':');
    const std::string_view spec = colon == std::string_view::npos ? "" : name.substr(colon + 1);
    name = name.substr(0, colon);
    const bool as_repr = name.ends_with("!r");
    const bool converted = as_repr || name.ends_with("!s");
    const Value& value = brace_argument(name.substr(0, name.size() - (converted ? 2 : 0)), arguments, next);
    result += with_format_spec(converted ? Value(as_repr ? repr(value) : to_text(value)) : value, spec);
    check_size(result.size());
    pattern.remove_prefix(end + 1);
  }
  return result.append(pattern);
}

Value escape_html(const Value& value) {
  if (value.is_markup()) return value;
  static constexpr std::pair<std::string_view, std::string_view> kEntities[] = {
      {"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"'", "&#39;"}, {"\"", "&#34;"}};
  std::string text = to_text(value);
  for (const auto& [character, entity] : kEntities) text = replace_all(text, character, entity);
  return {std::move(text), true};
}

}  // namespace planish::jinja
