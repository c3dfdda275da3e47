#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace planish {

/// An object that keeps its order is searched key by key.
inline constexpr int64_t kMostKeysInOrder = 1024;

struct JsonLimits {
  size_t depth;
  int64_t keys_in_object = INT64_MAX;
  int64_t values = INT64_MAX;
};

/// Where the first object or list of `text` ends: npos if it does not, and nothing if it is past a limit.
/// This comes before parsing, since the parser's own callback could count too but would make it quadratic.
std::optional<size_t> json_extent(std::string_view text, const JsonLimits& limits);

}  // namespace planish
