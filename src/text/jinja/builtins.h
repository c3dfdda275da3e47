#pragma once

#include <optional>
#include <string_view>

#include "text/jinja/value.h"

namespace planish::jinja {

/// `value | name(arguments)` and `value is name(arguments)`. Both throw for a name that they do not know.
Value apply_filter(std::string_view name, const Value& value, const Arguments& arguments);
bool apply_test(std::string_view name, const Value& value, const Arguments& arguments);

/// The method bound to `value`, if Python's type has one of that name.
std::optional<Value> find_method(const Value& value, std::string_view name);

/// range, dict, raise_exception and strftime_now.
std::optional<Value> find_global(std::string_view name);
/// Python's dict(...).
Dict dict_from(const Arguments& arguments);

}  // namespace planish::jinja
