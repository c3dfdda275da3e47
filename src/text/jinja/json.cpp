#include "text/jinja/json.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/json.h"
#include "text/jinja/format.h"
#include "text/jinja/limits.h"
#include "text/jinja/operators.h"
#include "text/unicode.h"

namespace planish::jinja {
namespace {

class ValueReader final : public nlohmann::json_sax<Json> {
 public:
  explicit ValueReader(std::string_view what) : what_(what) {}
  const Value& result() const { return open_.front().front(); }

  bool null() override { return add(nullptr); }
  bool boolean(bool value) override { return add(value); }
  bool number_integer(number_integer_t value) override { return add(value); }
  bool number_unsigned(number_unsigned_t value) override {
    return add(value > INT64_MAX ? Value(static_cast<double>(value)) : Value(static_cast<int64_t>(value)));
  }
  bool number_float(number_float_t value, const string_t& /*text*/) override { return add(value); }
  bool string(string_t& value) override { return add(value); }
  bool key(string_t& value) override { return add(value); }
  bool binary(binary_t& /*value*/) override { return false; }
  bool start_array(size_t /*size*/) override { return open(); }
  bool start_object(size_t /*size*/) override { return open(); }
  bool end_array() override { return add(close()); }

  bool end_object() override {
    const Value::List keys_and_values = close();
    Dict dict;
    for (size_t at = 0; at < keys_and_values.size(); at += 2) dict.set(keys_and_values[at], keys_and_values[at + 1]);
    return add(std::move(dict));
  }

  bool parse_error(size_t /*position*/, const std::string& /*token*/, const Json::exception& error) override {
    fail("{} is not valid JSON: {}", what_, cause_of(error));
  }

 private:
  bool add(Value value) {
    spend_steps(1);
    open_.back().push_back(std::move(value));
    check_size(open_.back().size() * sizeof(Value));
    return true;
  }

  bool open() {
    if (open_.size() > kMaxJsonDepth) fail("{} is nested more than {} levels deep", what_, kMaxJsonDepth);
    open_.emplace_back();
    return true;
  }

  Value::List close() {
    Value::List items = std::move(open_.back());
    open_.pop_back();
    return items;
  }

  std::string_view what_;
  std::vector<Value::List> open_{1};
};

class JsonWriter {
 public:
  explicit JsonWriter(const JsonStyle& style) : style_(style) {}
  std::string take() { return std::move(out_); }

  void write(const Value& value) {
    spend_steps(1);
    if (value.is_text()) {
      write_string(value.text());
    } else if (value.is_dict()) {
      Value::List pairs = value.dict().pairs();
      if (style_.sort_keys) std::ranges::stable_sort(pairs, less);
      write_items('{', pairs, '}');
    } else if (value.is_list(ListKind::list) || value.is_list(ListKind::tuple)) {
      write_items('[', value.list(), ']');
    } else {
      out_ += scalar(value);
    }
  }

 private:
  static std::string scalar(const Value& value) {
    if (value.is_none()) return "null";
    if (value.is_bool()) return value.truthy() ? "true" : "false";
    if (!value.is_number()) value.wrong_type("something that JSON can hold");
    if (std::isnan(value.number())) return "NaN";
    if (std::isinf(value.number())) return value.number() > 0 ? "Infinity" : "-Infinity";
    return repr(value);
  }

  void write_items(char opening, const Value::List& items, char closing) {
    out_ += opening;
    ++level_;
    for (const Value& item : items) {
      if (&item != items.data()) out_ += style_.item_separator;
      start_line();
      if (opening == '{') {
        const Value& key = item.list()[0];
        write_string(key.is_text() ? key.text() : scalar(key));
        out_ += style_.key_separator;
      }
      write(opening == '{' ? item.list()[1] : item);
      check_size(out_.size());
    }
    --level_;
    if (!items.empty()) start_line();
    out_ += closing;
  }

  void start_line() {
    if (!style_.indent) return;
    check_size(out_.size() + level_ * style_.indent->size());
    out_ += '\n';
    for (int level = 0; level < level_; ++level) out_ += *style_.indent;
  }

  void write_string(std::string_view text) {
    spend_steps(static_cast<int64_t>(text.size() / 16));
    out_ += '"';
    while (!text.empty()) {
      const std::string_view character = take_first_character(text);
      const uint32_t code = code_point(character);
      if (const size_t known = std::string_view("\"\\\b\f\n\r\t").find(character); known != std::string_view::npos) {
        out_ += {'\\', R"("\bfnrt)"[known]};
      } else if (code >= ' ' && (code < 0x7F || !style_.ensure_ascii)) {
        out_ += character;
      } else if (code < 0x10000) {
        out_ += fmt::format("\\u{:04x}", code);
      } else {
        out_ += fmt::format("\\u{:04x}\\u{:04x}", 0xD800 + ((code - 0x10000) >> 10), 0xDC00 + (code & 0x3FF));
      }
    }
    out_ += '"';
  }

  const JsonStyle& style_;
  std::string out_;
  int level_ = 0;
};

}  // namespace

Value from_json(std::string_view text, std::string_view what) {
  ValueReader reader(what);
  Json::sax_parse(text, &reader);
  return reader.result();
}

std::string to_json(const Value& value, const JsonStyle& style) {
  JsonWriter writer(style);
  writer.write(value);
  return writer.take();
}

}  // namespace planish::jinja
