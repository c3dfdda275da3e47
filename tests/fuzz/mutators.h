#pragma once

#include <random>
#include <string>

// Changes that keep a file's syntax, lengths and checksums sound, so that they reach what lies behind those checks.

namespace planish::fuzz {

using Random = std::minstd_rand;
using Mutator = std::string (*)(std::string_view file, Random& random);

/// libFuzzer's own. The others fall back on it for a file that is not of their kind.
std::string mutated_bytes(std::string_view file, Random& random);
/// The same, but the length stays.
std::string overwritten_bytes(std::string_view file, Random& random);
std::string mutated_json(std::string_view file, Random& random);
std::string mutated_protobuf(std::string_view file, Random& random);
std::string mutated_safetensors(std::string_view file, Random& random);
std::string mutated_planish(std::string_view file, Random& random);
/// Changes a number near the start of the file, where binary headers lie.
std::string mutated_header(std::string_view file, Random& random);

}  // namespace planish::fuzz
