#include "models/config.h"

#include <utility>

#include "base/error.h"
#include "base/json.h"

namespace planish {
namespace {
// Far above any width, vocabulary or context, and low enough that a product of two cannot overflow.
constexpr int64_t kMaxConfigSize = int64_t{1} << 30;

bool is_positive(const Json& value) { return value.is_number() && value > 0 && value < 1e30; }
}  // namespace

Config::Config(std::shared_ptr<const Json> values, std::string file, std::string prefix)
    : values_(std::move(values)), file_(std::move(file)), prefix_(std::move(prefix)) {}

Config Config::read(const Path& path) {
  auto values = std::make_shared<const Json>(read_json(path));
  if (!values->is_object()) fail("{} does not hold a JSON object. Repair it or fetch it again.", path.string());
  return {std::move(values), path.string(), ""};
}

Config Config::of(const Json& values, std::string origin) {
  return {std::make_shared<const Json>(values), std::move(origin), ""};
}

std::vector<Config> Config::read_list(const Path& path, size_t limit) {
  const Json values = read_json(path);
  if (!values.is_array() || values.size() > limit || !std::ranges::all_of(values, std::mem_fn(&Json::is_object)))
    fail("{} does not hold a list of up to {} JSON objects. Repair it or fetch it again.", path.string(), limit);
  std::vector<Config> items;
  for (const Json& item : values)
    items.push_back({std::make_shared<const Json>(item), path.string(), fmt::format("[{}].", items.size())});
  return items;
}

bool Config::has_no_keys_but(const std::vector<std::string>& keys) const {
  return std::cmp_equal(std::ranges::count_if(keys, [&](const std::string& key) { return mentions(key); }),
                        values_->size());
}

bool Config::mentions(const std::string& key) const { return values_->contains(key); }

bool Config::has(const std::string& key) const { return mentions(key) && !values_->at(key).is_null(); }

bool Config::empty() const { return values_->empty(); }

std::vector<std::string> Config::keys() const {
  std::vector<std::string> all;
  for (const auto& entry : values_->items()) all.push_back(entry.key());
  return all;
}

void Config::refuse(const std::string& key, std::string_view why) const {
  const std::string value = mentions(key) ? json_text(values_->at(key)) : "not set";
  fail("{}: {}{} is {}; {}.", file_, prefix_, key, value.size() > 120 ? value.substr(0, 120) + "..." : value, why);
}

template <class T, class Check>
T Config::get(const std::string& key, const std::optional<T>& fallback, Check is_valid,
              std::string_view expected) const {
  if (!has(key) && fallback) return *fallback;
  if (!has(key) || !is_valid(values_->at(key))) refuse(key, fmt::format("it must be {}. Correct the file", expected));
  return values_->at(key).get<T>();
}

template <class T, class Check>
std::vector<T> Config::list(const std::string& key, Check is_valid, std::string_view expected) const {
  if (!has(key)) return {};
  const Json& value = values_->at(key);
  const Json items = value.is_array() ? value : Json::array({value});
  if (!std::ranges::all_of(items, is_valid)) refuse(key, fmt::format("it must hold {}. Correct the file", expected));
  return items.get<std::vector<T>>();
}

int64_t Config::size(const std::string& key, std::optional<int64_t> fallback, int64_t least) const {
  const auto is_valid = [&](const Json& value) {
    const double number = value.is_number() ? value.get<double>() : -1;
    return number >= static_cast<double>(least) && number <= kMaxConfigSize && number == std::floor(number);
  };
  return get(key, fallback, is_valid, fmt::format("a whole number from {} to {}", least, kMaxConfigSize));
}

double Config::positive(const std::string& key, std::optional<double> fallback) const {
  return get(key, fallback, is_positive, "a positive number");
}

bool Config::flag(const std::string& key, bool fallback) const {
  return get<bool>(key, fallback, std::mem_fn(&Json::is_boolean), "true or false");
}

std::string Config::text(const std::string& key, const std::optional<std::string>& fallback) const {
  return get(key, fallback, std::mem_fn(&Json::is_string), "a string");
}

std::vector<std::string> Config::texts(const std::string& key) const {
  return list<std::string>(key, std::mem_fn(&Json::is_string), "strings");
}

std::vector<int64_t> Config::integers(const std::string& key) const {
  return list<int64_t>(key, std::mem_fn(&Json::is_number_integer), "whole numbers");
}

std::vector<double> Config::positives(const std::string& key) const {
  return list<double>(key, is_positive, "positive numbers");
}

Config Config::section(const std::string& key) const {
  Json values =
      get<Json>(key, std::optional<Json>(std::in_place, Json::object()), std::mem_fn(&Json::is_object), "an object");
  return {std::make_shared<const Json>(std::move(values)), file_, prefix_ + key + "."};
}

}  // namespace planish
