#pragma once

#include <string>

#include "base/file.h"

namespace planish {

/// What the environment says, read as huggingface_hub reads it.
struct HfSettings {
  HfSettings();

  /// Empty if there is none.
  std::string token() const;

  Path cache;
  Path token_file;
  std::string endpoint;
  bool offline;
  int metadata_timeout_seconds;
  int download_timeout_seconds;
};

}  // namespace planish
