#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

#include "base/file.h"

namespace planish {

using Json = nlohmann::json;
/// Keeps the order of keys. Look-up is linear, so it is for small objects only.
using OrderedJson = nlohmann::ordered_json;

inline constexpr int kMaxJsonDepth = 128;
inline constexpr uint64_t kMaxJsonBytes = 256'000'000;

/// Throws an Error that names `origin` if the text is malformed or nested deeper than kMaxJsonDepth.
Json parse_json(std::string_view text, std::string_view origin);
Json read_json(const Path& path);

/// Without the library's prefix, and cut short, since it quotes the text.
std::string_view cause_of(const Json::exception& error);

/// Always valid JSON: bytes that are not UTF-8 become U+FFFD.
template <class AnyJson>
std::string json_text(const AnyJson& value, int indent = -1) {
  return value.dump(indent, ' ', false, AnyJson::error_handler_t::replace);
}

}  // namespace planish
