#include <utf8proc.h>

#include <algorithm>
#include <map>

#include "base/error.h"
#include "text/jinja/builtins.h"
#include "text/jinja/format.h"
#include "text/jinja/limits.h"
#include "text/jinja/operators.h"
#include "text/jinja/strings.h"
#include "text/unicode.h"

namespace planish::jinja {
namespace {

using Method = Value (*)(const Value& self, const Arguments&);
using MethodTable = std::map<std::string_view, Method>;

template <Ends ends>
Value strip_method(const Value& self, const Arguments& arguments) {
  return strip(self.text(), ends, arguments.bind({"chars"})[0]);
}

template <Ends from>
Value split_method(const Value& self, const Arguments& arguments) {
  const Value::List given = arguments.bind({"sep", "maxsplit"});
  return split(self.text(), given[0], given[1], from);
}

template <Ends end>
Value partition_method(const Value& self, const Arguments& arguments) {
  const Value separator = arguments.bind({"sep"}, 1)[0].text();
  const Value::List parts = split(self.text(), separator, 1, end);
  if (parts.size() == 2) return {Value::List{parts[0], separator, parts[1]}, ListKind::tuple};
  return {end == Ends::left ? Value::List{self, "", ""} : Value::List{"", "", self}, ListKind::tuple};
}

/// The part of `self` that the optional arguments `start` and `end` choose.
Value searched_part(const Value& self, const Value& start, const Value& end) {
  if (!is_given(start) && !is_given(end)) return self;
  return get_slice(self, is_given(start) ? start : nullptr, is_given(end) ? end : nullptr, nullptr);
}

template <Ends end>
bool has_affix(const std::string& text, const Value& affix) {
  return end == Ends::left ? text.starts_with(affix.text()) : text.ends_with(affix.text());
}

template <Ends end>
Value has_affix_method(const Value& self, const Arguments& arguments) {
  const Value::List given = arguments.bind({"affix", "start", "end"}, 1);
  const Value part = searched_part(self, given[1], given[2]);
  return std::ranges::any_of(given[0].is_list(ListKind::tuple) ? given[0].iterate() : Value::List{given[0]},
                             [&](const Value& affix) { return has_affix<end>(part.text(), affix); });
}

template <Ends end>
Value remove_affix_method(const Value& self, const Arguments& arguments) {
  const Value affix = arguments.bind({"affix"}, 1)[0];
  if (!has_affix<end>(self.text(), affix)) return self;
  return self.text().substr(end == Ends::left ? affix.text().size() : 0, self.text().size() - affix.text().size());
}

template <Ends from, bool must_exist>
Value find_text_method(const Value& self, const Arguments& arguments) {
  const Value::List given = arguments.bind({"sub", "start", "end"}, 1);
  const Value part = searched_part(self, given[1], given[2]);
  const size_t at = from == Ends::left ? part.text().find(given[0].text()) : part.text().rfind(given[0].text());
  if (at == std::string::npos) {
    if (must_exist) fail("{} is not in the string", repr(given[0]));
    return -1;
  }
  const int64_t skipped = is_given(given[1]) ? searched_part(self, {}, given[1]).length() : 0;
  return skipped + Value(part.text().substr(0, at)).length();
}

template <bool (*predicate)(std::string_view)>
Value all_characters_method(const Value& self, const Arguments& /*arguments*/) {
  for (std::string_view rest = self.text(); !rest.empty();)
    if (!predicate(take_first_character(rest))) return false;
  return !self.text().empty();
}

template <utf8proc_category_t first, utf8proc_category_t last>
bool in_categories(std::string_view character) {
  const utf8proc_category_t category = utf8proc_category(static_cast<int32_t>(code_point(character)));
  return category >= first && category <= last;
}
constexpr auto kIsLetter = in_categories<UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LO>;

bool is_letter_or_number(std::string_view character) {
  return kIsLetter(character) || in_categories<UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_NO>(character);
}

Value title_method(const Value& self, const Arguments& /*arguments*/) {
  std::string result;
  bool in_word = false;
  for (std::string_view rest = self.text(); !rest.empty();) {
    const std::string_view character = take_first_character(rest);
    result += in_word ? to_lower(character) : capitalize(character);
    in_word = in_categories<UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LT>(character);
  }
  return result;
}

Value dict_view(const Value& self, size_t column) {
  Value::List items;
  for (const auto& [key, value] : self.dict()) items.push_back(column == 0 ? key : value);
  return {std::move(items), ListKind::view};
}

const MethodTable& text_methods() {
  using A = const Arguments&;
  static const MethodTable table = {
      {"strip", strip_method<Ends::both>},
      {"lstrip", strip_method<Ends::left>},
      {"rstrip", strip_method<Ends::right>},
      {"split", split_method<Ends::left>},
      {"rsplit", split_method<Ends::right>},
      {"partition", partition_method<Ends::left>},
      {"rpartition", partition_method<Ends::right>},
      {"startswith", has_affix_method<Ends::left>},
      {"endswith", has_affix_method<Ends::right>},
      {"removeprefix", remove_affix_method<Ends::left>},
      {"removesuffix", remove_affix_method<Ends::right>},
      {"find", find_text_method<Ends::left, false>},
      {"rfind", find_text_method<Ends::right, false>},
      {"index", find_text_method<Ends::left, true>},
      {"rindex", find_text_method<Ends::right, true>},
      {"isspace", all_characters_method<is_python_space>},
      {"isalpha", all_characters_method<kIsLetter>},
      {"isalnum", all_characters_method<is_letter_or_number>},
      {"isdigit", all_characters_method<in_categories<UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_ND>>},
      {"title", title_method},
      {"islower", [](const Value& self, A) -> Value { return is_lower(self.text()); }},
      {"isupper", [](const Value& self, A) -> Value { return is_upper(self.text()); }},
      {"lower", [](const Value& self, A) -> Value { return to_lower(self.text()); }},
      {"upper", [](const Value& self, A) -> Value { return to_upper(self.text()); }},
      {"capitalize", [](const Value& self, A) -> Value { return capitalize(self.text()); }},
      {"format", [](const Value& self, A arguments) -> Value { return brace_format(self.text(), arguments); }},
      {"splitlines",
       [](const Value& self, A arguments) -> Value {
         return split_lines(self.text(), arguments.bind({"keepends"})[0].truthy());
       }},
      {"replace",
       [](const Value& self, A arguments) -> Value {
         const Value::List given = arguments.bind({"old", "new", "count"}, 2);
         return replace(self.text(), given[0].text(), given[1].text(), given[2]);
       }},
      {"count",
       [](const Value& self, A arguments) -> Value {
         const Value part = arguments.bind({"sub"}, 1)[0].text();
         return static_cast<int64_t>(split(self.text(), part, {}, Ends::left).size()) - 1;
       }},
      {"join",
       [](const Value& self, A arguments) -> Value {
         const Value::List items = arguments.bind({"iterable"}, 1)[0].iterate();
         for (const Value& item : items)
           if (!item.is_text()) item.wrong_type("a string");
         return join(items, self.text());
       }},
  };
  return table;
}

const MethodTable& dict_methods() {
  using A = const Arguments&;
  static const MethodTable table = {
      {"items", [](const Value& self, A) { return Value(self.dict().pairs(), ListKind::view); }},
      {"keys", [](const Value& self, A) { return dict_view(self, 0); }},
      {"values", [](const Value& self, A) { return dict_view(self, 1); }},
      {"copy", [](const Value& self, A) { return self; }},
      {"get",
       [](const Value& self, A arguments) {
         const Value::List given = arguments.bind({"key", "default"}, 1);
         if (const Value* found = self.dict().find(given[0])) return *found;
         return arguments.positional.size() == 2 ? given[1] : nullptr;
       }},
  };
  return table;
}

const MethodTable& list_methods() {
  using A = const Arguments&;
  static const MethodTable table = {
      {"copy", [](const Value& self, A) { return self; }},
      {"count",
       [](const Value& self, A arguments) -> Value {
         const Value wanted = arguments.bind({"value"}, 1)[0];
         return int64_t{std::ranges::count_if(self.list(), [&](const Value& item) { return equal(item, wanted); })};
       }},
      {"index",
       [](const Value& self, A arguments) -> Value {
         const Value wanted = arguments.bind({"value"}, 1)[0];
         const auto found = std::ranges::find_if(self.list(), [&](const Value& item) { return equal(item, wanted); });
         if (found == self.list().end()) fail("{} is not in the list", repr(wanted));
         return int64_t{found - self.list().begin()};
       }},
  };
  return table;
}

// Transformers renders in a sandbox where these are undefined, even if a dict has such a key.
bool would_modify(const Value& value, std::string_view name) {
  constexpr std::string_view kOfDicts[] = {"clear", "pop", "popitem", "setdefault", "update"};
  constexpr std::string_view kOfLists[] = {"append", "clear", "extend", "insert", "pop", "remove", "reverse", "sort"};
  return value.is_dict() ? std::ranges::count(kOfDicts, name) > 0
                         : value.is_list() && std::ranges::count(kOfLists, name) > 0;
}

}  // namespace

std::optional<Value> find_method(const Value& value, std::string_view name) {
  if (would_modify(value, name))
    return Value::undefined(fmt::format("'{}' would change {}, which a template may not do", name, value.type_name()));
  if (!value.is_text() && !value.is_dict() && !value.is_list()) return std::nullopt;
  const MethodTable& table = value.is_text() ? text_methods() : value.is_dict() ? dict_methods() : list_methods();
  const auto found = table.find(name);
  if (found == table.end()) return std::nullopt;
  return Value::function(
      [value, method = found->second](const Arguments& arguments) {
        if (value.is_text()) spend_steps(static_cast<int64_t>(value.bytes() / 64));
        return method(value, arguments);
      },
      value);
}

}  // namespace planish::jinja
