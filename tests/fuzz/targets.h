#pragma once

#include <span>

#include "base/file.h"
#include "fuzz/mutators.h"

namespace planish::fuzz {

struct Target {
  std::string_view name;
  /// Each input is saved under this name.
  const char* file;
  /// Uses the file as planish would. It may throw an Error.
  void (*use)(const Path& file);
  Mutator mutate;
};

std::span<const Target> targets();

}  // namespace planish::fuzz
