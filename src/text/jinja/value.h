#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

namespace planish::jinja {

class Dict;
class Object;
struct Arguments;

/// The kinds of Python sequence that a template can tell apart.
enum class ListKind {
  list,
  tuple,
  view,       ///< What dict.items() and its like return.
  generator,  ///< What map, select and their like return: always true, and spent once it has been read.
};

/// What a template computes with. Values follow Python's rules, do not change, and are cheap to copy.
class Value {
 public:
  using List = std::vector<Value>;

  /// Undefined.
  Value() = default;
  Value(std::nullptr_t) : data_(nullptr) {}
  Value(bool value) : data_(value) {}
  Value(int value) : data_(int64_t{value}) {}
  Value(int64_t value) : data_(value) {}
  Value(double value) : data_(value) {}
  /// Text must be valid UTF-8. `markup` is what the filter `safe` sets.
  Value(std::string text, bool markup = false);
  Value(std::string_view text) : Value(std::string(text)) {}
  Value(const char* text) : Value(std::string(text)) {}
  Value(List items, ListKind kind = ListKind::list);
  Value(Dict dict);
  Value(std::shared_ptr<Object> object);

  /// `reason` is the error if anything but a test or printing is done with it.
  static Value undefined(std::string reason);
  /// `captured` is a value that `call` holds on to.
  static Value function(std::function<Value(const Arguments&)> call, const Value& captured = {});

  bool is_undefined() const { return data_.index() == 0; }
  bool is_none() const { return std::holds_alternative<std::nullptr_t>(data_); }
  bool is_bool() const { return std::holds_alternative<bool>(data_); }
  /// Booleans count, as in Python.
  bool is_integer() const { return is_bool() || std::holds_alternative<int64_t>(data_); }
  bool is_float() const { return std::holds_alternative<double>(data_); }
  bool is_number() const { return is_integer() || is_float(); }
  bool is_text() const { return holds<TextData>(); }
  bool is_markup() const;
  bool is_list() const { return holds<ListData>(); }
  bool is_list(ListKind kind) const { return is_list() && list_kind() == kind; }
  bool is_dict() const { return holds<DictData>(); }
  bool is_object() const { return holds<Object>(); }

  // Each throws if the value is of another type.
  int64_t integer() const;
  double number() const;
  const std::string& text() const;
  const List& list() const;
  ListKind list_kind() const;
  const Dict& dict() const;
  Object& object() const;

  bool truthy() const;
  /// In characters, for text.
  int64_t length() const;
  /// What a loop goes over: up to `most` items, characters or keys.
  List iterate(size_t most = SIZE_MAX) const;
  /// Whether both are one and the same text, list, dict or object.
  bool shares_with(const Value& other) const { return data_ == other.data_; }

  /// "a list"
  std::string_view type_name() const;
  void require_defined() const;
  [[noreturn]] void wrong_type(std::string_view needed) const;

  /// Bounds on the recursion and the work of anything that walks the value.
  int depth() const;
  size_t bytes() const;

 private:
  struct TextData;
  struct ListData;
  struct DictData;
  template <class T>
  bool holds() const {
    return std::holds_alternative<std::shared_ptr<T>>(data_);
  }
  template <class T>
  T& as(std::string_view needed) const;

  using Reason = std::shared_ptr<const std::string>;
  std::variant<Reason, std::nullptr_t, bool, int64_t, double, std::shared_ptr<TextData>, std::shared_ptr<ListData>,
               std::shared_ptr<DictData>, std::shared_ptr<Object>>
      data_;
};

/// Keeps the order in which keys were first set.
class Dict {
 public:
  const Value* find(const Value& key) const;
  void set(const Value& key, Value value);

  size_t size() const { return entries_.size(); }
  auto begin() const { return entries_.begin(); }
  auto end() const { return entries_.end(); }
  /// Tuples of a key and its value.
  Value::List pairs() const;

 private:
  std::vector<std::pair<Value, Value>> entries_;
  std::map<std::string, size_t> positions_;
};

struct Arguments {
  Value::List positional;
  std::vector<std::pair<std::string, Value>> named;

  /// One value for each name, undefined where none was given. Throws for any other argument.
  Value::List bind(std::initializer_list<std::string_view> names, size_t required = 0) const;
};

/// A function, a namespace or a loop.
class Object {
 public:
  virtual ~Object() = default;

  virtual Value attribute(std::string_view name);
  virtual bool callable() const { return false; }
  virtual Value call(const Arguments& arguments);
  /// Of the values that it keeps alive.
  virtual int depth() const { return 0; }
};

}  // namespace planish::jinja
