#pragma once

#include <map>
#include <set>
#include <string>
#include <string_view>

#include "base/file.h"

namespace planish {

inline constexpr std::string_view kSafetensorsName = "model.safetensors";
inline constexpr std::string_view kShardIndexName = "model.safetensors.index.json";

/// The tensors that an index lists, by the name of their shard. No name leads out of the index's folder.
std::map<std::string, std::set<std::string>> read_shard_index(const Path& index);

/// Explains to the user why a checkpoint with these files, and neither of the two above, cannot be read.
[[noreturn]] void fail_no_safetensors(std::string_view checkpoint, const std::set<std::string>& files);

}  // namespace planish
