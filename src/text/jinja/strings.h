#pragma once

#include <string>
#include <string_view>

#include "text/jinja/value.h"

namespace planish::jinja {

// Python's string operations, for the lexer, the filters and the methods. An optional argument is none or undefined.

enum class Ends { left, right, both };

bool is_python_space(std::string_view character);
std::string_view strip(std::string_view text, Ends ends, const Value& characters = {});
Value::List split(std::string_view text, const Value& separator, const Value& most, Ends from);
Value::List split_lines(std::string_view text, bool keep_ends);
std::string replace(std::string_view text, std::string_view from, std::string_view to, const Value& most);
std::string capitalize(std::string_view text);
bool is_lower(std::string_view text);
bool is_upper(std::string_view text);
std::string join(const Value::List& items, std::string_view separator);

inline bool is_given(const Value& argument) { return !argument.is_undefined() && !argument.is_none(); }

}  // namespace planish::jinja
