#pragma once

#include <cmath>
#include <concepts>
#include <limits>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <utility>

#include "base/file.h"

/// The library would cast any number to an integer: 2.5 and 2^32 + 8 silently, and 1e38 with undefined behaviour.
template <std::integral Integer>
  requires(!std::same_as<Integer, bool>)
struct nlohmann::adl_serializer<Integer> {
  static void to_json(auto& json, Integer value) noexcept { nlohmann::to_json(json, value); }

  static void from_json(const auto& json, Integer& value) {
    if (json.is_number() && !fits(json))
      throw nlohmann::json::type_error::create(302, json.dump() + " is not a whole number in range", &json);
    nlohmann::from_json(json, value);
  }

 private:
  static bool fits(const auto& number) {
    if (number.is_number_unsigned()) return std::in_range<Integer>(number.template get_ref<const uint64_t&>());
    if (number.is_number_integer()) return std::in_range<Integer>(number.template get_ref<const int64_t&>());
    using Limits = std::numeric_limits<Integer>;
    const auto real = number.template get<double>();
    return real == std::trunc(real) && real >= Limits::min() && real < std::ldexp(1.0, Limits::digits);
  }
};

namespace planish {

using Json = nlohmann::json;
/// Keeps the order of keys. Look-up is linear, so it is for small objects only.
using OrderedJson = nlohmann::ordered_json;

inline constexpr int kMaxJsonDepth = 128;
inline constexpr uint64_t kMaxJsonBytes = 256'000'000;

/// Throws an Error that names `origin` if the text is malformed or nested deeper than kMaxJsonDepth.
Json parse_json(std::string_view text, std::string_view origin);
Json read_json(const Path& path);

/// The error's message. The JSON library's lose their prefix, and are cut short, since they quote the text.
std::string_view cause_of(const std::exception& error);

/// Always valid JSON: bytes that are not UTF-8 become U+FFFD.
template <class AnyJson>
std::string json_text(const AnyJson& value, int indent = -1) {
  return value.dump(indent, ' ', false, AnyJson::error_handler_t::replace);
}

}  // namespace planish
