#pragma once

#include "support/testing.h"

namespace planish {

/// Tiny random models with a tokenizer of single bytes, a chat template and a context of 64.
/// Tests run in the root of the repository.
inline std::string stored_file(const char* name) { return Path("tests/api/stored") / name; }

}  // namespace planish
