#include "serve/request_fields.h"

#include <cmath>

#include "base/json_extent.h"
#include "base/strings.h"

namespace planish::serve {

size_t bounded_json_extent(std::string_view text) {
  constexpr JsonLimits kLimits{.depth = 64, .keys_in_object = kMostKeysInOrder, .values = 1 << 20};
  const std::optional<size_t> extent = json_extent(text, kLimits);
  if (!extent)
    fail("the JSON is nested more than {} deep, or has more than {} keys in an object or {} values. Send less.",
         kLimits.depth, kLimits.keys_in_object, kLimits.values);
  return *extent;
}

OrderedJson parse_bounded_json(std::string_view text, std::string_view what) try {
  bounded_json_extent(text);
  return OrderedJson::parse(text);
} catch (const OrderedJson::exception& error) {
  fail("{} is not valid JSON: {}.", what, cause_of(error).substr(0, 200));
}

RequestFields::RequestFields(const OrderedJson& object, std::string path) : object_(&object), path_(std::move(path)) {
  if (!object.is_object())
    throw ApiError(400, fmt::format("{} must be a JSON object.", path_.empty() ? "the body" : path_), path_);
}

std::string RequestFields::path_of(std::string_view key) const {
  return fmt::format("{}{}{}", path_, path_.empty() ? "" : ".", printable(key));
}

void RequestFields::refuse(std::string_view key, std::string_view cause) const {
  throw ApiError(400, fmt::format("'{}' {}", path_of(key), cause), path_of(key));
}

const OrderedJson* RequestFields::find(const std::string& key) {
  read_.insert(key);
  const auto found = object_->find(key);
  return found == object_->end() || found->is_null() ? nullptr : &*found;
}

const OrderedJson& RequestFields::require(const std::string& key) {
  const OrderedJson* value = find(key);
  if (!value) refuse(key, "is needed.");
  return *value;
}

std::optional<RequestFields> RequestFields::object(const std::string& key) {
  const OrderedJson* value = find(key);
  return value ? std::optional(RequestFields(*value, path_of(key))) : std::nullopt;
}

std::vector<RequestFields> RequestFields::objects(const std::string& key) {
  constexpr size_t kMostObjects = 16'384;
  std::vector<RequestFields> all;
  const OrderedJson* list = find(key);
  if (!list) return all;
  if (!list->is_array() || list->size() > kMostObjects)
    refuse(key, fmt::format("must be a list of at most {} objects.", kMostObjects));
  for (const OrderedJson& item : *list) all.emplace_back(item, fmt::format("{}[{}]", path_of(key), all.size()));
  return all;
}

std::optional<std::string> RequestFields::text(const std::string& key) {
  const OrderedJson* value = find(key);
  if (value && !value->is_string()) refuse(key, "must be a string.");
  return value ? std::optional(value->get<std::string>()) : std::nullopt;
}

std::string RequestFields::required_text(const std::string& key) {
  require(key);
  return *text(key);
}

bool RequestFields::flag(const std::string& key, bool otherwise) {
  const OrderedJson* value = find(key);
  if (value && !value->is_boolean()) refuse(key, "must be true or false.");
  return value ? value->get<bool>() : otherwise;
}

double RequestFields::number(const std::string& key, double otherwise, double least, double most) {
  const OrderedJson* value = find(key);
  if (!value) return otherwise;
  if (!value->is_number() || value->get<double>() < least || value->get<double>() > most)
    refuse(key, fmt::format("must be a number from {} to {}.", least, most));
  return value->get<double>();
}

std::optional<int64_t> RequestFields::integer(const std::string& key, int64_t least, int64_t most) {
  const OrderedJson* value = find(key);
  if (!value) return std::nullopt;
  const double real = value->is_number() ? value->get<double>() : NAN;
  std::optional<int64_t> whole;
  if (value->is_number_unsigned())
    whole = static_cast<int64_t>(value->get<uint64_t>());  // a seed may use all 64 bits
  else if (value->is_number_integer() || (real == std::trunc(real) && std::abs(real) < 0x1p53))
    whole = value->get<int64_t>();
  if (!whole || *whole < least || *whole > most)
    refuse(key, least == INT64_MIN  ? "must be a whole number."
                : most == INT64_MAX ? fmt::format("must be a whole number of {} or more.", least)
                                    : fmt::format("must be a whole number from {} to {}.", least, most));
  return whole;
}

void RequestFields::allow_only(const std::string& key, const OrderedJson& neutral) {
  if (const OrderedJson* value = find(key); value && *value != neutral)
    refuse(key, fmt::format("is supported only as {}.", json_text(neutral)));
}

void RequestFields::refuse_the_rest() const {
  for (const auto& [key, value] : object_->items())
    if (!value.is_null() && !read_.contains(key)) refuse(key, "is not supported here. Leave it out.");
}

}  // namespace planish::serve
