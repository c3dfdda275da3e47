#include "base/json.h"

#include "base/error.h"

namespace planish {
namespace {

// Copying and printing a value recurse. The parser's own callback could count depth, but makes it quadratic.
bool nested_too_deeply(const Json& value, int depth) {
  if (!value.is_structured()) return false;
  if (depth == kMaxJsonDepth) return true;
  return std::ranges::any_of(value, [&](const Json& item) { return nested_too_deeply(item, depth + 1); });
}

}  // namespace

Json parse_json(std::string_view text, std::string_view origin) {
  Json value;
  try {
    value = Json::parse(text);
  } catch (const Json::exception& error) {
    fail("{} is not valid JSON: {}. Repair it or fetch it again.", origin, cause_of(error));
  }
  if (nested_too_deeply(value, 0))
    fail("{} is nested more than {} levels deep. Check that it is the right file.", origin, kMaxJsonDepth);
  return value;
}

Json read_json(const Path& path) { return parse_json(read_file(path, kMaxJsonBytes), path.string()); }

std::string_view cause_of(const Json::exception& error) {
  const std::string_view message = error.what();
  return message.substr(message.find(' ') + 1, 300);
}

}  // namespace planish
