#pragma once

#include <string_view>

#include "text/jinja/value.h"

namespace planish::jinja {

/// + - * / // % ** ~
Value arithmetic(std::string_view symbol, const Value& left, const Value& right);
/// == != < <= > >= in, and "not in"
bool compare(std::string_view symbol, const Value& left, const Value& right);
bool equal(const Value& left, const Value& right);
bool less(const Value& left, const Value& right);
/// Python's int() of a number.
int64_t truncated(const Value& number);

/// `value.name` prefers a method to an item, and `value[key]` an item to a method.
Value get_attribute(const Value& value, std::string_view name);
Value get_item(const Value& value, const Value& key);
/// A bound that was left out is none.
Value get_slice(const Value& value, const Value& start, const Value& stop, const Value& step);

}  // namespace planish::jinja
