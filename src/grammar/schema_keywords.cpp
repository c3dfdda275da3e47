#include "grammar/schema_keywords.h"

#include <cmath>

#include "base/error.h"
#include "base/plain_text.h"

namespace planish {
namespace {

constexpr std::string_view kEnforcedKeywords[] = {"$ref",
                                                  "additionalProperties",
                                                  "allOf",
                                                  "anyOf",
                                                  "const",
                                                  "enum",
                                                  "exclusiveMaximum",
                                                  "exclusiveMinimum",
                                                  "format",
                                                  "items",
                                                  "maxItems",
                                                  "maxLength",
                                                  "maximum",
                                                  "minItems",
                                                  "minLength",
                                                  "minimum",
                                                  "oneOf",
                                                  "pattern",
                                                  "prefixItems",
                                                  "properties",
                                                  "required",
                                                  "type"};
// Any other key is an annotation, as the standard has it.
constexpr std::string_view kRefusedKeywords[] = {
    "$dynamicRef",       "$recursiveRef",     "additionalItems",  "contains",
    "dependencies",      "dependentRequired", "dependentSchemas", "if",
    "maxProperties",     "minProperties",     "multipleOf",       "not",
    "patternProperties", "propertyNames",     "unevaluatedItems", "unevaluatedProperties",
    "uniqueItems"};

OrderedJson as_list(const OrderedJson& value) { return value.is_array() ? value : OrderedJson::array({value}); }

// Those of `first` that `second` has too. An integer is also a number.
OrderedJson common_items(const OrderedJson& first, const OrderedJson& second, bool are_types) {
  OrderedJson common = OrderedJson::array();
  for (const OrderedJson& item : first) {
    if (std::ranges::count(second, item))
      common.push_back(item);
    else if (are_types && (item == "integer" || item == "number") &&
             std::ranges::count(second, OrderedJson(item == "number" ? "integer" : "number")))
      common.push_back("integer");
  }
  return common;
}

OrderedJson joined_keyword(const std::string& key, OrderedJson own, const OrderedJson& other) {
  const auto both = [](const OrderedJson& a, const OrderedJson& b) {
    return OrderedJson{{"allOf", OrderedJson::array({a, b})}};
  };
  if (key == "type" || key == "enum") return common_items(as_list(own), as_list(other), key == "type");
  if (key.starts_with("min") || key == "exclusiveMinimum") return std::max(own, other);
  if (key.starts_with("max") || key == "exclusiveMaximum") return std::min(own, other);
  if (key == "items" || key == "additionalProperties") return both(own, other);
  if (key == "required" || key == "allOf") {
    for (const OrderedJson& item : other) own.push_back(item);
  } else if (key == "properties") {
    for (const auto& [name, schema] : other.items()) {
      OrderedJson joined = own.contains(name) ? both(own[name], schema) : schema;
      own[name] = std::move(joined);
    }
  } else {
    fail("the schema gives '{}' in two places for one value. Write it in one.", key);
  }
  return own;
}

}  // namespace

OrderedJson enforced_keywords(const OrderedJson& schema) {
  if (!schema.is_object()) fail("a schema must be an object, true or false, but one is {}.", schema.type_name());
  OrderedJson kept = OrderedJson::object();
  for (const auto& [key, value] : schema.items()) {
    if (std::ranges::count(kRefusedKeywords, key) && (key != "uniqueItems" || value != false))
      fail("the schema's keyword '{}' cannot be enforced. Leave it out, and check the answer yourself.", key);
    if (std::ranges::count(kEnforcedKeywords, key)) kept[key] = value;
  }
  return kept;
}

OrderedJson merged_schema(OrderedJson first, const OrderedJson& second) {
  if (second.is_boolean()) return second.get<bool>() ? first : second;
  const OrderedJson other = enforced_keywords(second);
  // Each of a pair changes what the other means.
  for (const auto& [one, two] : {std::pair{"properties", "additionalProperties"}, {"items", "prefixItems"}})
    if ((first.contains(one) && other.contains(two)) || (first.contains(two) && other.contains(one)))
      fail("the schema combines '{}' and '{}' from two places. Write them in one.", one, two);
  for (const auto& [key, value] : other.items()) {
    if (!first.contains(key) || first[key] == value)
      first[key] = value;
    else if (key == "$ref")
      first["allOf"].push_back({{key, value}});  // for when the first reference has been followed
    else
      first[key] = joined_keyword(key, first[key], value);
  }
  return first;
}

bool is_within_bounds(const OrderedJson& schema, const OrderedJson& value) {
  const double number = value.is_number() ? value.get<double>() : NAN;
  const OrderedJson types = as_list(schema.value("type", OrderedJson(value.type_name())));
  const auto allows = [&](const char* type) { return std::ranges::count(types, OrderedJson(type)) > 0; };
  if (!allows(value.type_name()) && (!allows("integer") || number != std::trunc(number))) return false;
  const auto bound = [&](const char* key, double otherwise) { return schema.value(key, otherwise); };
  if (value.is_number())
    return number >= bound("minimum", number) && number <= bound("maximum", number) &&
           number > bound("exclusiveMinimum", -INFINITY) && number < bound("exclusiveMaximum", INFINITY);
  if (!value.is_string()) return true;
  const auto& text = value.get_ref<const std::string&>();
  const auto length = static_cast<double>(character_count(text));
  return length >= bound("minLength", 0) && length <= bound("maxLength", length);
}

}  // namespace planish
