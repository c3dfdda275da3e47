#pragma once

#include "base/file.h"

namespace planish {

/// Where planish keeps one kind of thing from run to run. The folder may not exist yet.
Path user_cache(const char* kind);

void make_user_cache_folder(const Path& folder);

}  // namespace planish
