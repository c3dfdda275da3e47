#include "base/json.h"

#include "base/error.h"

namespace planish {
namespace {

// Copying and printing a value recurse, and each open bracket costs the parser 80 bytes. Its own callback could count
// depth, but makes it quadratic.
bool nested_too_deeply(std::string_view text) {
  int depth = 0;
  bool is_in_string = false;
  for (size_t at = 0; at < text.size() && depth <= kMaxJsonDepth; ++at) {
    const char byte = text[at];
    if (byte == '"') is_in_string = !is_in_string;
    if (is_in_string)
      at += byte == '\\';
    else
      depth += (byte == '[' || byte == '{') - (byte == ']' || byte == '}');
  }
  return depth > kMaxJsonDepth;
}

}  // namespace

Json parse_json(std::string_view text, std::string_view origin) {
  if (nested_too_deeply(text))
    fail("{} is nested more than {} levels deep. Check that it is the right file.", origin, kMaxJsonDepth);
  try {
    return Json::parse(text);
  } catch (const Json::exception& error) {
    fail("{} is not valid JSON: {}. Repair it or fetch it again.", origin, cause_of(error));
  }
}

Json read_json(const Path& path) { return parse_json(read_file(path, kMaxJsonBytes), path.string()); }

std::string_view cause_of(const Json::exception& error) {
  const std::string_view message = error.what();
  return message.substr(message.find(' ') + 1, 300);
}

}  // namespace planish
