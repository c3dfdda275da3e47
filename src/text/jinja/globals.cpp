#include <array>
#include <ctime>

#include "base/error.h"
#include "text/jinja/builtins.h"
#include "text/jinja/format.h"
#include "text/jinja/limits.h"
#include "text/unicode.h"

namespace planish::jinja {
namespace {

Value range_function(const Arguments& arguments) {
  const Value::List given = arguments.bind({"start", "stop", "step"}, 1);
  const bool has_start = !given[1].is_undefined();
  const int64_t stop = given[has_start ? 1 : 0].integer();
  const int64_t step = given[2].is_undefined() ? 1 : given[2].integer();
  if (step == 0) fail("a range has a step of zero");
  Value::List numbers;
  for (int64_t number = has_start ? given[0].integer() : 0; step > 0 ? number < stop : number > stop;) {
    if (numbers.size() == kMaxRange) fail("a range has more than {} numbers", kMaxRange);
    numbers.emplace_back(number);
    if (__builtin_add_overflow(number, step, &number)) break;
  }
  return numbers;
}

Value strftime_now_function(const Arguments& arguments) {
  const std::string format = arguments.bind({"format"}, 1)[0].text();
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  localtime_r(&now, &local);
  std::array<char, 4096> buffer{};
  const std::string_view text(buffer.data(), std::strftime(buffer.data(), buffer.size(), format.c_str(), &local));
  require_utf8(text, "The date");  // The program that we are part of may have chosen any locale.
  return text;
}

}  // namespace

Dict dict_from(const Arguments& arguments) {
  if (arguments.positional.size() > 1) fail("a dict is made from more than one value");
  Dict dict;
  for (const Value& source : arguments.positional) {
    for (const Value& pair : source.is_dict() ? source.dict().pairs() : source.iterate()) {
      const Value::List parts = pair.iterate(3);
      if (parts.size() != 2) fail("a dict is made from something other than pairs");
      dict.set(parts[0], parts[1]);
    }
  }
  for (const auto& [name, value] : arguments.named) dict.set(name, value);
  return dict;
}

std::optional<Value> find_global(std::string_view name) {
  if (name == "range") return Value::function(range_function);
  if (name == "dict") return Value::function(dict_from);
  if (name == "strftime_now") return Value::function(strftime_now_function);
  if (name != "raise_exception") return std::nullopt;
  return Value::function(
      [](const Arguments& arguments) -> Value { fail("{}", to_text(arguments.bind({"message"}, 1)[0])); });
}

}  // namespace planish::jinja
