#include "text/jinja/value.h"

#include <algorithm>

#include "base/error.h"
#include "base/plain_text.h"
#include "text/jinja/format.h"
#include "text/jinja/limits.h"
#include "text/unicode.h"

namespace planish::jinja {

/// The depth and size of a container with all that it holds.
struct Extent {
  int depth = 1;
  size_t bytes = sizeof(Value);

  void include(const Value& item) {
    depth = std::max(depth, item.depth() + 1);
    if (depth > kMaxNesting) fail("a value is nested more than {} levels deep", kMaxNesting);
    check_size(bytes += item.bytes());
  }
};

namespace {

class NativeFunction final : public Object {
 public:
  NativeFunction(std::function<Value(const Arguments&)> call, const Value& captured) : call_(std::move(call)) {
    extent_.include(captured);
  }
  bool callable() const override { return true; }
  Value call(const Arguments& arguments) override { return call_(arguments); }
  int depth() const override { return extent_.depth; }

 private:
  std::function<Value(const Arguments&)> call_;
  Extent extent_;
};

// Equal keys, such as 1, 1.0 and true, have equal texts.
std::string key_text(const Value& key) {
  spend_bytes(key.bytes());
  if (key.is_text()) return "'" + key.text();
  if (key.is_integer()) return std::to_string(key.integer());
  if (key.is_float()) return fmt::format("{}", key.number());
  if (key.is_dict() || key.is_list(ListKind::list)) fail("{} cannot be a key", key.type_name());
  return repr(key);
}

constexpr size_t kAllocationBytes = 96;  // roughly what a shared block and its heap headers take

}  // namespace

struct Value::TextData {
  TextData(std::string value, bool is_markup)
      : text(std::move(value)), markup(is_markup), memory(kAllocationBytes + text.size()) {}

  int64_t characters() const {
    spend_bytes(text.size());
    return static_cast<int64_t>(character_count(text));
  }

  std::string text;
  bool markup;
  Reservation memory;
};

struct Value::ListData {
  ListData(List values, ListKind list_kind)
      : items(std::move(values)), kind(list_kind), memory(kAllocationBytes + items.size() * sizeof(Value)) {
    for (const Value& item : items) extent.include(item);
  }

  List items;
  ListKind kind;
  Extent extent;
  Reservation memory;
};

struct Value::DictData {
  explicit DictData(Dict entries) : dict(std::move(entries)), memory(kAllocationBytes + own_bytes()) {
    for (const auto& [key, value] : dict) {
      extent.include(key);
      extent.include(value);
    }
  }
  size_t own_bytes() const {
    size_t bytes = 0;
    for (const auto& entry : dict) bytes += kAllocationBytes + entry.first.bytes();
    return bytes;
  }

  Dict dict;
  Extent extent;
  Reservation memory;
};

Value::Value(std::string text, bool markup) {
  check_size(text.size());
  data_ = std::make_shared<TextData>(std::move(text), markup);
}
Value::Value(List items, ListKind kind) : data_(std::make_shared<ListData>(std::move(items), kind)) {}
Value::Value(Dict dict) : data_(std::make_shared<DictData>(std::move(dict))) {}
Value::Value(std::shared_ptr<Object> object) : data_(std::move(object)) {}

Value Value::undefined(std::string reason) {
  Value value;
  value.data_ = std::make_shared<const std::string>(std::move(reason));
  return value;
}

Value Value::function(std::function<Value(const Arguments&)> call, const Value& captured) {
  return {std::make_shared<NativeFunction>(std::move(call), captured)};
}

template <class T>
T& Value::as(std::string_view needed) const {
  if (!holds<T>()) wrong_type(needed);
  return *std::get<std::shared_ptr<T>>(data_);
}

bool Value::is_markup() const { return is_text() && as<TextData>("").markup; }
const std::string& Value::text() const { return as<TextData>("a string").text; }
const Value::List& Value::list() const { return as<ListData>("a list").items; }
ListKind Value::list_kind() const { return as<ListData>("a list").kind; }
const Dict& Value::dict() const { return as<DictData>("a dict").dict; }
Object& Value::object() const { return as<Object>("a function"); }
double Value::number() const {
  if (!is_number()) wrong_type("a number");
  return is_float() ? std::get<double>(data_) : static_cast<double>(integer());
}

int64_t Value::integer() const {
  if (!is_integer()) wrong_type("an integer");
  return is_bool() ? int64_t{std::get<bool>(data_)} : std::get<int64_t>(data_);
}

bool Value::truthy() const {
  if (is_number()) return number() != 0;
  if (is_text()) return !text().empty();
  if (is_list()) return !list().empty() || list_kind() == ListKind::generator;
  if (is_dict()) return dict().size() != 0;
  return is_object();
}

int64_t Value::length() const {
  if (is_undefined()) return 0;
  if (is_text()) return as<TextData>("").characters();
  if (is_dict()) return static_cast<int64_t>(dict().size());
  if (!is_list() || list_kind() == ListKind::generator) wrong_type("something with a length");
  return static_cast<int64_t>(list().size());
}

Value::List Value::iterate(size_t most) const {
  List items;
  if (is_text()) {
    for (std::string_view rest = text(); !rest.empty() && items.size() < most;) {
      items.emplace_back(take_first_character(rest));
      check_size(items.size() * sizeof(Value));
    }
  } else if (is_dict()) {
    for (auto entry = dict().begin(); entry != dict().end() && items.size() < most; ++entry)
      items.push_back(entry->first);
  } else if (!is_undefined()) {
    auto& data = as<ListData>("something to loop over");
    const auto end = data.items.begin() + static_cast<ptrdiff_t>(std::min(most, data.items.size()));
    items.assign(data.items.begin(), end);
    if (data.kind == ListKind::generator) {
      spend_bytes(data.items.size() * sizeof(Value));
      data.items.erase(data.items.begin(), end);
    }
  }
  spend_steps(static_cast<int64_t>(items.size()));
  return items;
}

std::string_view Value::type_name() const {
  constexpr std::string_view kListNames[] = {"a list", "a tuple", "a view of a dict", "a generator"};
  constexpr std::string_view kNames[] = {"an undefined value", "none", "a boolean", "an integer", "a float",
                                         "a string",           "",     "a dict",    "an object"};
  return is_list() ? kListNames[static_cast<int>(list_kind())] : kNames[data_.index()];
}

void Value::require_defined() const {
  if (!is_undefined()) return;
  const Reason& reason = std::get<Reason>(data_);
  fail("{}", reason ? *reason : "a value is undefined");
}

void Value::wrong_type(std::string_view needed) const {
  require_defined();
  fail("{} is needed, not {}", needed, type_name());
}

int Value::depth() const {
  if (is_list()) return as<ListData>("").extent.depth;
  if (is_dict()) return as<DictData>("").extent.depth;
  return is_object() ? object().depth() : 0;
}

size_t Value::bytes() const {
  if (is_list()) return as<ListData>("").extent.bytes;
  if (is_dict()) return as<DictData>("").extent.bytes;
  return sizeof(Value) + (is_text() ? text().size() : 0);
}

const Value* Dict::find(const Value& key) const {
  const auto found = positions_.find(key_text(key));
  return found == positions_.end() ? nullptr : &entries_[found->second].second;
}

void Dict::set(const Value& key, Value value) {
  const auto [position, is_new] = positions_.emplace(key_text(key), entries_.size());
  if (is_new) entries_.emplace_back(key, Value());
  entries_[position->second].second = std::move(value);
}

Value::List Dict::pairs() const {
  Value::List pairs;
  for (const auto& [key, value] : entries_) pairs.emplace_back(Value::List{key, value}, ListKind::tuple);
  return pairs;
}

Value::List Arguments::bind(std::initializer_list<std::string_view> names, size_t required) const {
  if (positional.size() > names.size())
    fail("{} arguments are given where at most {} are taken", positional.size(), names.size());
  Value::List values = positional;
  values.resize(names.size());
  size_t given = std::min(positional.size(), required);
  for (const auto& [name, value] : named) {
    const size_t index = std::ranges::find(names, name) - names.begin();
    if (index == names.size() || index < positional.size()) fail("the argument '{}' is not expected", name);
    values[index] = value;
    if (index < required) ++given;
  }
  if (given < required) fail("the argument '{}' is missing", names.begin()[given]);
  return values;
}

Value Object::attribute(std::string_view name) { return Value::undefined(fmt::format("'{}' is undefined", name)); }
Value Object::call(const Arguments& /*arguments*/) { fail("something that is not a function is called"); }

}  // namespace planish::jinja
