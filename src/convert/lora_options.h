#pragma once

#include "base/json.h"
#include "models/config.h"

// An adapter's adapter_config.json.

namespace planish {

inline constexpr const char* kMergeAdvice = "Merge it with peft's merge_and_unload(), and give planish the result";

OrderedJson read_lora_options(const Path& path);
/// Throws for one that planish cannot honour. Both arguments hold the same file.
void check_lora_options(const Config& config, const OrderedJson& options);

}  // namespace planish
