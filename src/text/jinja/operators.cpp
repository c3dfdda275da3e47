#include "text/jinja/operators.h"

#include <algorithm>
#include <cmath>
#include <compare>
#include <cstring>

#include "base/error.h"
#include "text/jinja/builtins.h"
#include "text/jinja/format.h"
#include "text/jinja/limits.h"
#include "text/unicode.h"

namespace planish::jinja {
namespace {

bool is_indexable_list(const Value& value) { return value.is_list(ListKind::list) || value.is_list(ListKind::tuple); }

[[noreturn]] void fail_operands(std::string_view symbol, const Value& left, const Value& right) {
  left.require_defined();
  right.require_defined();
  fail("'{}' does not work on {} and {}", symbol, left.type_name(), right.type_name());
}

int64_t integer_arithmetic(std::string_view symbol, int64_t left, int64_t right) {
  int64_t result = 0;
  bool overflow = false;
  if (symbol == "+") {
    overflow = __builtin_add_overflow(left, right, &result);
  } else if (symbol == "-") {
    overflow = __builtin_sub_overflow(left, right, &result);
  } else if (symbol == "*") {
    overflow = __builtin_mul_overflow(left, right, &result);
  } else if (symbol == "**") {
    for (result = 1; right > 0; right /= 2) {
      if (right % 2 == 1) result = integer_arithmetic("*", result, left);
      if (right > 1) left = integer_arithmetic("*", left, left);
    }
  } else if (right == -1) {  // The lowest integer would trap.
    result = symbol == "%" ? 0 : integer_arithmetic("-", 0, left);
  } else {
    const bool round_down = left % right != 0 && (left < 0) != (right < 0);
    result = symbol == "%" ? left % right + (round_down ? right : 0) : left / right - (round_down ? 1 : 0);
  }
  if (overflow) fail("an integer does not fit in 64 bits");
  return result;
}

double float_arithmetic(std::string_view symbol, double left, double right) {
  if (symbol == "+") return left + right;
  if (symbol == "-") return left - right;
  if (symbol == "*") return left * right;
  if (symbol == "/") return left / right;
  if (symbol == "**") return std::pow(left, right);
  double remainder = std::fmod(left, right);
  if (remainder != 0 && (remainder < 0) != (right < 0)) remainder += right;
  return symbol == "%" ? std::copysign(remainder, right) : std::round((left - remainder) / right);
}

Value repeated(const Value& value, int64_t count) {
  const size_t unit = value.is_text() ? value.text().size() : value.list().size() * sizeof(Value);
  const size_t times = unit == 0 ? 0 : std::clamp<int64_t>(count, 0, kMaxValueBytes + 1);
  check_size(unit * times);
  std::string text;
  Value::List items;
  for (size_t time = 0; time < times; ++time) {
    if (value.is_text()) text += value.text();
    if (value.is_list()) items.insert(items.end(), value.list().begin(), value.list().end());
  }
  spend_steps(static_cast<int64_t>(times / 16));
  return value.is_text() ? Value(std::move(text)) : Value(std::move(items), value.list_kind());
}

std::partial_ordering order(std::string_view symbol, const Value& left, const Value& right) {
  spend_bytes(std::min(left.bytes(), right.bytes()));
  if (left.is_integer() && right.is_integer()) return left.integer() <=> right.integer();
  if (left.is_number() && right.is_number()) return left.number() <=> right.number();
  if (left.is_text() && right.is_text()) return left.text() <=> right.text();
  if (!is_indexable_list(left) || !right.is_list(left.list_kind())) fail_operands(symbol, left, right);
  const auto [first, second] = std::ranges::mismatch(left.list(), right.list(), equal);
  if (first == left.list().end() || second == right.list().end()) return left.length() <=> right.length();
  return order(symbol, *first, *second);
}

bool contains(const Value& container, const Value& item) {
  if (container.is_dict()) return container.dict().find(item) != nullptr;
  if (container.is_text()) {
    spend_bytes(container.bytes());
    const std::string& text = container.text();
    return memmem(text.data(), text.size(), item.text().data(), item.text().size()) != nullptr;
  }
  return std::ranges::any_of(container.iterate(), [&](const Value& member) { return equal(member, item); });
}

Value missing_member(const Value& value, const Value& key) {
  return Value::undefined(fmt::format("{} has no {}", value.type_name(), repr(key).substr(0, 100)));
}

/// Finds characters by number, moving from the last one that was asked for.
class CharacterCursor {
 public:
  explicit CharacterCursor(std::string_view text) : text_(text) {}

  std::string_view at(int64_t index) {
    for (; index_ < index; ++index_) offset_ += utf8_prefix(text_.substr(offset_)).length;
    for (std::string_view before = text_.substr(0, offset_); index_ > index; --index_)
      offset_ -= take_last_character(before).size();
    return text_.substr(offset_, utf8_prefix(text_.substr(offset_)).length);
  }

 private:
  std::string_view text_;
  int64_t index_ = 0;
  size_t offset_ = 0;
};

}  // namespace

Value arithmetic(std::string_view symbol, const Value& left, const Value& right) {
  if (symbol == "~") return to_text(left) + to_text(right);
  if (left.is_number() && right.is_number()) {
    const bool negative_power = symbol == "**" && right.number() < 0;
    const bool divides = symbol == "/" || symbol == "//" || symbol == "%";
    if ((divides && right.number() == 0) || (negative_power && left.number() == 0)) fail("it divides by zero");
    if (left.is_float() || right.is_float() || symbol == "/" || negative_power)
      return float_arithmetic(symbol, left.number(), right.number());
    return integer_arithmetic(symbol, left.integer(), right.integer());
  }
  if (symbol == "+" && left.is_text() && right.is_text()) {
    if (left.is_markup() || right.is_markup()) return {escape_html(left).text() + escape_html(right).text(), true};
    return left.text() + right.text();
  }
  if (symbol == "+" && is_indexable_list(left) && right.is_list(left.list_kind())) {
    Value::List items = left.list();
    items.insert(items.end(), right.list().begin(), right.list().end());
    return {std::move(items), left.list_kind()};
  }
  if (symbol == "*" && (left.is_text() || is_indexable_list(left))) return repeated(left, right.integer());
  if (symbol == "*" && (right.is_text() || is_indexable_list(right))) return repeated(right, left.integer());
  if (symbol == "%" && left.is_text()) return percent_format(left.text(), right);
  fail_operands(symbol, left, right);
}

bool compare(std::string_view symbol, const Value& left, const Value& right) {
  if (symbol == "==") return equal(left, right);
  if (symbol == "!=") return !equal(left, right);
  if (symbol == "in") return contains(right, left);
  if (symbol == "not in") return !contains(right, left);
  const std::partial_ordering result = order(symbol, left, right);
  if (std::is_eq(result)) return symbol.ends_with('=');
  return symbol.starts_with('<') ? std::is_lt(result) : std::is_gt(result);
}

bool equal(const Value& left, const Value& right) {
  if ((left.is_number() && right.is_number()) || (left.is_text() && right.is_text()))
    return std::is_eq(order("==", left, right));
  spend_steps(1);
  if (left.is_list()) return right.is_list(left.list_kind()) && std::ranges::equal(left.list(), right.list(), equal);
  if (left.is_dict() && right.is_dict()) {
    return left.length() == right.length() && std::ranges::all_of(left.dict(), [&](const auto& entry) {
             const Value* other = right.dict().find(entry.first);
             return other != nullptr && equal(entry.second, *other);
           });
  }
  return left.is_undefined() ? right.is_undefined() : left.shares_with(right);
}

bool less(const Value& left, const Value& right) { return std::is_lt(order("<", left, right)); }

int64_t truncated(const Value& number) {
  if (!number.is_float()) return number.integer();
  if (!(std::abs(number.number()) < 0x1p63)) fail("{} does not fit in an integer of 64 bits", number.number());
  return static_cast<int64_t>(number.number());
}

Value get_attribute(const Value& value, std::string_view name) {
  value.require_defined();
  if (value.is_object()) return value.object().attribute(name);
  if (std::optional<Value> method = find_method(value, name)) return *std::move(method);
  const Value* item = value.is_dict() ? value.dict().find(name) : nullptr;
  return item != nullptr ? *item : missing_member(value, name);
}

Value get_item(const Value& value, const Value& key) {
  value.require_defined();
  if (value.is_dict() && !key.is_dict() && !key.is_list(ListKind::list)) {
    if (const Value* item = value.dict().find(key)) return *item;
  } else if (key.is_integer() && (value.is_text() || is_indexable_list(value))) {
    const int64_t length = value.length();
    const int64_t index = key.integer() + (key.integer() < 0 ? length : 0);
    if (index >= 0 && index < length)
      return value.is_text() ? Value(CharacterCursor(value.text()).at(index)) : value.list()[index];
  }
  return key.is_text() ? get_attribute(value, key.text()) : missing_member(value, key);
}

Value get_slice(const Value& value, const Value& start, const Value& stop, const Value& step) {
  if (!value.is_text() && !is_indexable_list(value)) value.wrong_type("a string or a list");
  const int64_t length = value.length();
  const int64_t stride = step.is_none() ? 1 : std::clamp(step.integer(), -length - 1, length + 1);
  if (stride == 0) fail("a slice has a step of zero");
  const int64_t lowest = stride > 0 ? 0 : -1;
  const auto bound = [&](const Value& given, bool at_low_end) {
    if (given.is_none()) return at_low_end ? lowest : lowest + length;
    return std::clamp(given.integer() + (given.integer() < 0 ? length : 0), lowest, lowest + length);
  };
  const int64_t first = bound(start, stride > 0);
  const int64_t end = bound(stop, stride < 0);
  const auto for_each_index = [&](const auto& visit) {
    for (int64_t index = first; stride > 0 ? index < end : index > end; index += stride) visit(index);
  };
  if (value.is_text()) {
    spend_steps(length / 32);
    CharacterCursor cursor(value.text());
    std::string text;
    for_each_index([&](int64_t index) { text += cursor.at(index); });
    return text;
  }
  Value::List items;
  for_each_index([&](int64_t index) { items.push_back(value.list()[index]); });
  return {std::move(items), value.list_kind()};
}

}  // namespace planish::jinja
