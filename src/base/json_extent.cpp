#include "base/json_extent.h"

#include <vector>

namespace planish {

std::optional<size_t> json_extent(std::string_view text, const JsonLimits& limits) {
  std::vector<int64_t> keys;
  int64_t values = 0;
  bool is_in_string = false;
  for (size_t at = 0; at < text.size(); ++at) {
    const char byte = text[at];
    if (byte == '"') is_in_string = !is_in_string;
    if (is_in_string) {
      at += byte == '\\';
      continue;
    }
    const bool opens = byte == '{' || byte == '[';
    if (opens) keys.push_back(0);
    if (keys.empty()) continue;
    keys.back() += byte == ':';
    values += opens || byte == ',';
    if (keys.size() > limits.depth || keys.back() > limits.keys_in_object || values > limits.values)
      return std::nullopt;
    if (byte == '}' || byte == ']') keys.pop_back();
    if (keys.empty()) return at + 1;
  }
  return std::string_view::npos;
}

}  // namespace planish
