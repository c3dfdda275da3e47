#include "base/json.h"

#include "base/error.h"
#include "base/json_extent.h"

namespace planish {

Json parse_json(std::string_view text, std::string_view origin) {
  // Copying and printing a value recurse, and each open bracket costs the parser 80 bytes.
  if (!json_extent(text, {.depth = kMaxJsonDepth}))
    fail("{} is nested more than {} levels deep. Check that it is the right file.", origin, kMaxJsonDepth);
  try {
    return Json::parse(text);
  } catch (const Json::exception& error) {
    fail("{} is not valid JSON: {}. Repair it or fetch it again.", origin, cause_of(error));
  }
}

Json read_json(const Path& path) { return parse_json(read_file(path, kMaxJsonBytes), path.string()); }

std::string_view cause_of(const std::exception& error) {
  const std::string_view message = error.what();
  return dynamic_cast<const Json::exception*>(&error) ? message.substr(message.find(' ') + 1, 300) : message;
}

}  // namespace planish
