#include <algorithm>
#include <charconv>
#include <cmath>
#include <map>

#include "base/error.h"
#include "text/jinja/builtins.h"
#include "text/jinja/format.h"
#include "text/jinja/json.h"
#include "text/jinja/limits.h"
#include "text/jinja/operators.h"
#include "text/jinja/strings.h"
#include "text/unicode.h"

namespace planish::jinja {
namespace {

using Filter = Value (*)(const Value&, const Arguments&);

Value generator_of(Value::List items) { return {std::move(items), ListKind::generator}; }
Value given_or(const Value& argument, const Value& fallback) { return argument.is_undefined() ? fallback : argument; }

/// Follows a path such as "function.name" or "0". Without one, it is the item itself.
Value follow_path(Value item, const Value& path, const Value& fallback = {}) {
  if (!is_given(path)) return item;
  for (const Value& part : path.is_text() ? split(path.text(), ".", {}, Ends::left) : Value::List{path}) {
    const bool is_index =
        part.is_text() && part.truthy() && part.text().find_first_not_of("0123456789") == std::string::npos;
    item = get_item(item, is_index ? apply_filter("int", part, {}) : part);
    if (item.is_undefined() && is_given(fallback)) item = fallback;
  }
  return item;
}

Value comparison_key(const Value& item, const Value& path, const Value& case_sensitive) {
  const Value key = follow_path(item, path);
  return key.is_text() && !case_sensitive.truthy() ? Value(to_lower(key.text())) : key;
}

Value sorted_by(const Value::List& items, const Value& path, const Value& case_sensitive, bool reverse) {
  const Value::List paths = path.is_text() ? split(path.text(), ",", {}, Ends::left) : Value::List{path};
  // A tree, unlike std::sort, is safe with an order that NaN has made inconsistent.
  const auto before = [reverse](const Value& left, const Value& right) {
    return reverse ? less(right, left) : less(left, right);
  };
  std::multimap<Value, Value, decltype(before)> by_key(before);
  for (const Value& item : items) {
    Value::List key;
    for (const Value& one : paths) key.push_back(comparison_key(item, one, case_sensitive));
    by_key.emplace(std::move(key), item);
  }
  Value::List sorted;
  for (const auto& entry : by_key) sorted.push_back(entry.second);
  return sorted;
}

Value sort_filter(const Value& value, const Arguments& arguments) {
  const Value::List given = arguments.bind({"reverse", "case_sensitive", "attribute"});
  return sorted_by(value.iterate(), given[2], given[1], given[0].truthy());
}

Value dictsort_filter(const Value& value, const Arguments& arguments) {
  const Value::List given = arguments.bind({"case_sensitive", "by", "reverse"});
  return sorted_by(value.dict().pairs(), equal(given[1], "value") ? 1 : 0, given[0], given[2].truthy());
}

Value unique_filter(const Value& value, const Arguments& arguments) {
  const Value::List given = arguments.bind({"case_sensitive", "attribute"});
  Dict seen;
  Value::List kept;
  for (const Value& item : value.iterate()) {
    seen.set(comparison_key(item, given[1], given[0]), true);
    if (seen.size() > kept.size()) kept.push_back(item);
  }
  return generator_of(std::move(kept));
}

template <bool largest>
Value extreme_filter(const Value& value, const Arguments& arguments) {
  const Value::List given = arguments.bind({"case_sensitive", "attribute"});
  const Value::List items = value.iterate();
  if (items.empty()) return Value::undefined("an empty list has no least or greatest item");
  const auto key = [&](const Value& item) { return comparison_key(item, given[1], given[0]); };
  return largest ? *std::ranges::max_element(items, less, key) : *std::ranges::min_element(items, less, key);
}

Value sum_filter(const Value& value, const Arguments& arguments) {
  const Value::List given = arguments.bind({"attribute", "start"});
  Value total = given_or(given[1], 0);
  for (const Value& item : value.iterate()) total = arithmetic("+", total, follow_path(item, given[0]));
  return total;
}

/// Takes the first positional argument out.
Value shift_argument(Arguments& arguments) {
  if (arguments.positional.empty()) fail("a filter lacks the name of an attribute, a test or another filter");
  Value first = arguments.positional.front();
  arguments.positional.erase(arguments.positional.begin());
  return first;
}

Value map_filter(const Value& value, const Arguments& arguments) {
  Value::List items = value.truthy() ? value.iterate() : Value::List();
  if (arguments.positional.empty()) {
    const Value::List given = arguments.bind({"attribute", "default"}, 1);
    for (Value& item : items) item = follow_path(item, given[0], given[1]);
  } else {
    if (arguments.positional.size() > kMaxNesting) fail("'map' has more than {} arguments", kMaxNesting);
    Arguments rest = arguments;
    const Value name = shift_argument(rest);
    for (Value& item : items) item = apply_filter(name.text(), item, rest);
  }
  return generator_of(std::move(items));
}

template <bool keep, bool by_attribute>
Value select_filter(const Value& value, const Arguments& arguments) {
  Arguments rest = arguments;
  const Value path = by_attribute ? shift_argument(rest) : Value();
  const Value test = rest.positional.empty() ? Value() : shift_argument(rest);
  Value::List items = value.truthy() ? value.iterate() : Value::List();
  std::erase_if(items, [&](const Value& item) {
    const Value subject = follow_path(item, path);
    return (test.is_undefined() ? subject.truthy() : apply_test(test.text(), subject, rest)) != keep;
  });
  return generator_of(std::move(items));
}

Value join_filter(const Value& value, const Arguments& arguments) {
  const Value::List given = arguments.bind({"d", "attribute"});
  Value::List items = value.iterate();
  for (Value& item : items) item = follow_path(item, given[1]);
  return join(items, to_text(given[0]));
}

Value first_filter(const Value& value, const Arguments& /*arguments*/) {
  const Value::List items = value.iterate(1);
  return items.empty() ? Value::undefined("an empty list has no first item") : items.front();
}

Value last_filter(const Value& value, const Arguments& /*arguments*/) {
  if (value.length() == 0) return Value::undefined("an empty list has no last item");
  return value.is_list() ? value.list().back() : value.is_text() ? get_item(value, -1) : value.iterate().back();
}

Value reverse_filter(const Value& value, const Arguments& /*arguments*/) {
  if (value.is_text()) return get_slice(value, nullptr, nullptr, -1);
  Value::List items = value.iterate();
  std::ranges::reverse(items);
  return {std::move(items), value.is_list(ListKind::generator) ? ListKind::list : ListKind::generator};
}

Value default_filter(const Value& value, const Arguments& arguments) {
  const Value::List given = arguments.bind({"default_value", "boolean"});
  if (!value.is_undefined() && (value.truthy() || !given[1].truthy())) return value;
  return arguments.positional.empty() ? given_or(given[0], "") : given[0];
}

std::string indentation(const Value& width) {
  return width.is_text() ? width.text() : arithmetic("*", " ", width).text();
}

Value tojson_filter(const Value& value, const Arguments& arguments) {
  const Value::List given = arguments.bind({"ensure_ascii", "indent", "separators", "sort_keys"});
  JsonStyle style{.ensure_ascii = given[0].truthy(), .sort_keys = given[3].truthy()};
  if (is_given(given[1])) {
    style.indent = indentation(given[1]);
    style.item_separator = ",";
  }
  if (is_given(given[2])) {
    style.item_separator = get_item(given[2], 0).text();
    style.key_separator = get_item(given[2], 1).text();
  }
  return to_json(value, style);
}

Value indent_filter(const Value& value, const Arguments& arguments) {
  const Value::List given = arguments.bind({"width", "first", "blank"});
  const std::string prefix = indentation(given_or(given[0], 4));
  Value::List lines = split_lines(value.text() + "\n", false);
  for (Value& line : lines) {
    const bool indented = &line == lines.data() ? given[1].truthy() : line.truthy() || given[2].truthy();
    if (indented) line = prefix + line.text();
  }
  return join(lines, "\n");
}

// Unlike str.title, a word goes on after an apostrophe or a digit.
Value title_filter(const Value& value, const Arguments& /*arguments*/) {
  const std::string text = to_text(value);
  std::string result;
  bool in_word = false;
  for (std::string_view rest = text; !rest.empty();) {
    const std::string_view character = take_first_character(rest);
    result += in_word ? to_lower(character) : to_upper(character);
    in_word = !is_python_space(character) && std::string_view("-({[<").find(character) == std::string_view::npos;
  }
  return result;
}

Value format_filter(const Value& value, const Arguments& arguments) {
  return percent_format(to_text(value), arguments.named.empty() ? Value(arguments.positional, ListKind::tuple)
                                                                : Value(dict_from({{}, arguments.named})));
}

template <class Number, class... Base>
std::optional<Number> parse_whole_text(std::string_view text, Base... base) {
  text = strip(text, Ends::both);
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  Number number{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number, base...);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return number;
}

std::optional<double> to_float(const Value& value) {
  value.require_defined();
  if (value.is_number()) return value.number();
  return value.is_text() ? parse_whole_text<double>(value.text()) : std::nullopt;
}

Value int_filter(const Value& value, const Arguments& arguments) {
  const Value::List given = arguments.bind({"default", "base"});
  if (value.is_integer()) return value.integer();
  if (value.is_text()) {
    const int64_t base = given_or(given[1], 10).integer();
    if (base < 2 || base > 36) fail("the base {} is not supported", base);
    const std::string& text = value.text();
    const size_t prefix = base == 16 && (text.starts_with("0x") || text.starts_with("0X")) ? 2 : 0;
    if (const auto number = parse_whole_text<int64_t>(text.substr(prefix), static_cast<int>(base))) return *number;
  }
  const std::optional<double> number = to_float(value);
  return number && std::isfinite(*number) ? Value(truncated(*number)) : given_or(given[0], 0);
}

Value float_filter(const Value& value, const Arguments& arguments) {
  const std::optional<double> number = to_float(value);
  return number ? Value(*number) : given_or(arguments.bind({"default"})[0], 0.0);
}

Value round_filter(const Value& value, const Arguments& arguments) {
  const Value::List given = arguments.bind({"precision", "method"});
  const int64_t digits = std::clamp<int64_t>(given_or(given[0], 0).integer(), -300, 300);
  const double scale = std::pow(10.0, static_cast<double>(digits));
  if (equal(given[1], "ceil")) return std::ceil(value.number() * scale) / scale;
  if (equal(given[1], "floor")) return std::floor(value.number() * scale) / scale;
  if (value.is_integer() && digits >= 0) return value.integer();
  // Printing rounds the exact value, as Python does; scaling first would round twice.
  const double rounded = digits >= 0 ? to_float(fmt::format("{:.{}f}", value.number(), digits)).value_or(0)
                                     : std::nearbyint(value.number() * scale) * std::pow(10.0, -digits);
  return value.is_integer() ? Value(truncated(rounded)) : Value(rounded);
}

const std::map<std::string_view, Filter>& filter_table() {
  using V = const Value&;
  using A = const Arguments&;
  constexpr Filter kLength = [](V x, A) -> Value { return x.length(); };
  constexpr Filter kEscape = [](V x, A) { return escape_html(x); };
  static const std::map<std::string_view, Filter> table = {
      {"abs", [](V x, A) { return arithmetic("*", x, x.number() < 0 ? -1 : 1); }},
      {"capitalize", [](V x, A) -> Value { return capitalize(to_text(x)); }},
      {"count", kLength},
      {"d", default_filter},
      {"default", default_filter},
      {"dictsort", dictsort_filter},
      {"e", kEscape},
      {"escape", kEscape},
      {"first", first_filter},
      {"float", float_filter},
      {"format", format_filter},
      {"from_json", [](V x, A) { return from_json(x.text(), "the input of from_json"); }},
      {"indent", indent_filter},
      {"int", int_filter},
      {"items", [](V x, A) { return generator_of(x.is_undefined() ? Value::List() : x.dict().pairs()); }},
      {"join", join_filter},
      {"last", last_filter},
      {"length", kLength},
      {"list", [](V x, A) -> Value { return x.iterate(); }},
      {"lower", [](V x, A) -> Value { return to_lower(to_text(x)); }},
      {"map", map_filter},
      {"max", extreme_filter<true>},
      {"min", extreme_filter<false>},
      {"reject", select_filter<false, false>},
      {"rejectattr", select_filter<false, true>},
      {"replace",
       [](V x, A arguments) -> Value {
         const Value::List given = arguments.bind({"old", "new", "count"}, 2);
         return replace(to_text(x), to_text(given[0]), to_text(given[1]), given[2]);
       }},
      {"reverse", reverse_filter},
      {"round", round_filter},
      {"safe", [](V x, A) { return Value(to_text(x), true); }},
      {"select", select_filter<true, false>},
      {"selectattr", select_filter<true, true>},
      {"sort", sort_filter},
      {"string", [](V x, A) { return x.is_text() ? x : Value(to_text(x)); }},
      {"sum", sum_filter},
      {"title", title_filter},
      {"tojson", tojson_filter},
      {"trim",
       [](V x, A arguments) {
         return Value(std::string(strip(to_text(x), Ends::both, arguments.bind({"chars"})[0])), x.is_markup());
       }},
      {"unique", unique_filter},
      {"upper", [](V x, A) -> Value { return to_upper(to_text(x)); }},
  };
  return table;
}

}  // namespace

Value apply_filter(std::string_view name, const Value& value, const Arguments& arguments) {
  const auto found = filter_table().find(name);
  if (found == filter_table().end()) fail("the filter '{}' is not supported", name);
  if (value.is_text()) spend_steps(static_cast<int64_t>(value.bytes() / 64));
  return found->second(value, arguments);
}

}  // namespace planish::jinja
