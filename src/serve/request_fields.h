#pragma once

#include <set>

#include "serve/api_error.h"

namespace planish::serve {

/// Where the object or list that `text` starts with ends; npos if it does not. Throws past the limits on nesting, keys
/// and values, which keep parsing quick.
size_t bounded_json_extent(std::string_view text);
/// Within those limits, and with the keys in their order. `what` names the text.
OrderedJson parse_bounded_json(std::string_view text, std::string_view what);

/// Reads one object of a request, and refuses what was not read. A null counts as absent.
class RequestFields {
 public:
  /// `object` must outlast it. `path` is its place in the request, such as "messages[2]".
  explicit RequestFields(const OrderedJson& object, std::string path = "");

  std::string path_of(std::string_view key) const;
  [[noreturn]] void refuse(std::string_view key, std::string_view cause) const;

  const OrderedJson* find(const std::string& key);
  const OrderedJson& require(const std::string& key);
  std::optional<RequestFields> object(const std::string& key);
  /// Of a list of objects.
  std::vector<RequestFields> objects(const std::string& key);
  std::optional<std::string> text(const std::string& key);
  std::string required_text(const std::string& key);
  bool flag(const std::string& key, bool otherwise = false);
  double number(const std::string& key, double otherwise, double least, double most);
  std::optional<int64_t> integer(const std::string& key, int64_t least, int64_t most = INT64_MAX);

  /// For those that cannot change the answer.
  void ignore(std::initializer_list<const char*> keys) { read_.insert(keys.begin(), keys.end()); }
  /// Refuses any other value than the one that changes nothing.
  void allow_only(const std::string& key, const OrderedJson& neutral);
  void refuse_the_rest() const;

 private:
  const OrderedJson* object_;
  std::string path_;
  std::set<std::string> read_;
};

}  // namespace planish::serve
