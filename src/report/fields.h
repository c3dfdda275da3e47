#pragma once

#include <set>
#include <string>
#include <vector>

#include "report/results.h"

namespace planish::report {

/// Safe for a terminal and for XML, and of bounded length.
std::string clean_text(const std::string& text);

/// Reads an object's fields. One of the wrong type or out of range counts as absent, and its name joins `faulty`:
/// a single bad figure should not cost the report of an hour's work.
class Fields {
 public:
  static constexpr double kMost = 1e15;

  Fields(const Json& object, std::set<std::string>& faulty) : object_(object), faulty_(faulty) {}

  Fields object(const std::string& key) const { return {get(key, Json::value_t::object), faulty_}; }
  Fields item(const Json& object) const { return {object, faulty_}; }
  /// Null, which has no items, if it is absent.
  const Json& list(const std::string& key) const { return get(key, Json::value_t::array); }
  bool flag(const std::string& key) const { return get(key, Json::value_t::boolean) == true; }
  std::string text(const std::string& key) const;
  std::vector<std::string> texts(const std::string& key) const;
  std::vector<std::string> keys() const;
  Figure number(const std::string& key, double least, double most = kMost) const;
  /// A time, rate or size, for which 0 means not measured.
  Figure positive(const std::string& key) const;

 private:
  const Json& get(const std::string& key, Json::value_t type) const;

  const Json& object_;
  std::set<std::string>& faulty_;
};

}  // namespace planish::report
