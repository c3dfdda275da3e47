#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/file.h"

namespace planish {

/// The program of that name on PATH. Entries that are relative to the working folder do not count.
std::optional<Path> find_program(const std::string& name);

struct ProcessResult {
  /// Empty after success, and otherwise such as "exit status 1".
  std::string failure;
  /// The end of what it wrote to stdout and stderr.
  std::string output;
};

/// Runs the file `command[0]` to its end, with no shell and no input. After Ctrl-C, kills it and throws Interrupted.
ProcessResult run_process(std::vector<std::string> command);

}  // namespace planish
