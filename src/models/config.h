#pragma once

#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <vector>

#include "base/file.h"

namespace planish {

/// An object from config.json. Null counts as absent, and a value of the wrong kind is an error that names its key.
class Config {
 public:
  static Config read(const Path& path);
  /// Messages say that the values are from `origin`.
  static Config of(const nlohmann::json& values, std::string origin);
  const nlohmann::json& values() const { return *values_; }
  /// For a file that holds a list of objects.
  static std::vector<Config> read_list(const Path& path, size_t limit);
  bool has_no_keys_but(const std::vector<std::string>& keys) const;

  bool has(const std::string& key) const;
  /// Unlike has(), true for an explicit null too.
  bool mentions(const std::string& key) const;
  /// Without a fallback, the key is required.
  int64_t size(const std::string& key, std::optional<int64_t> fallback = {}, int64_t least = 1) const;
  double positive(const std::string& key, std::optional<double> fallback = {}) const;
  bool flag(const std::string& key, bool fallback) const;
  std::string text(const std::string& key, const std::optional<std::string>& fallback = {}) const;
  /// One value counts as a list of one, and none as an empty list.
  std::vector<std::string> texts(const std::string& key) const;
  std::vector<int64_t> integers(const std::string& key) const;
  std::vector<double> positives(const std::string& key) const;
  /// Empty if absent.
  Config section(const std::string& key) const;
  bool empty() const;
  std::vector<std::string> keys() const;

  /// Throws: the key's value is one that planish cannot honour.
  [[noreturn]] void refuse(const std::string& key, std::string_view why) const;

 private:
  Config(std::shared_ptr<const nlohmann::json> values, std::string file, std::string prefix);
  template <class T, class Check>
  T get(const std::string& key, const std::optional<T>& fallback, Check is_valid, std::string_view expected) const;
  template <class T, class Check>
  std::vector<T> list(const std::string& key, Check is_valid, std::string_view expected) const;

  std::shared_ptr<const nlohmann::json> values_;
  std::string file_;
  std::string prefix_;
};

}  // namespace planish
