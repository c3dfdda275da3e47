#pragma once

#include <string>
#include <string_view>

#include "text/jinja/value.h"

namespace planish::jinja {

/// Python's str() and repr().
std::string to_text(const Value& value);
std::string repr(const Value& value);

/// Python's `pattern % values` and `pattern.format(...)`.
std::string percent_format(std::string_view pattern, const Value& values);
std::string brace_format(std::string_view pattern, const Arguments& arguments);

/// Leaves markup as it is.
Value escape_html(const Value& value);

}  // namespace planish::jinja
