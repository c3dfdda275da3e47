#pragma once

#include <string>
#include <string_view>

#include "base/file.h"

namespace planish {

struct Checksum {
  enum class Kind { none, sha256, git_blob_sha1 };

  Kind kind = Kind::none;
  std::string hex;  ///< In lower case.

  /// Always true for Kind::none. Progress is shown under `label`.
  bool matches(const Path& file, std::string_view label) const;
};

}  // namespace planish
