#include "base/user_cache.h"

#include "base/error.h"
#include "base/system.h"

namespace planish {

Path user_cache(const char* kind) {
  const std::optional<std::string> root = environment("XDG_CACHE_HOME");
  return absolute((root ? Path(*root) : home_folder() / ".cache") / "planish" / kind);
}

void make_user_cache_folder(const Path& folder) {
  std::error_code error;
  create_directories(folder, error);
  if (error)
    fail("cannot create {}: {}. Set XDG_CACHE_HOME to a folder that you can write to.", folder.string(),
         error.message());
}

}  // namespace planish
