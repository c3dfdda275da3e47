#pragma once

#include <array>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "base/file.h"
#include "planish/tensor.h"

// Which files of a checkpoint's folder hold its weights.

namespace planish {

/// One file, or else the shards that an index lists.
struct WeightLayout {
  const char* single;
  const char* index;
};

/// In transformers' order of preference.
inline constexpr std::array<WeightLayout, 2> kWeightLayouts{
    {{"model.safetensors", "model.safetensors.index.json"}, {"pytorch_model.bin", "pytorch_model.bin.index.json"}}};

inline constexpr std::array kAdapterWeights{"adapter_model.safetensors", "adapter_model.bin"};

/// The tensors that an index lists, by the name of their shard. No name leads out of the index's folder.
std::map<std::string, std::set<std::string>> read_shard_index(const Path& index);

bool has_torch_extension(const Path& path);
std::set<std::string> file_names_in(const Path& folder);

/// For a checkpoint with these files and none of the layouts: its only PyTorch file, or an error that explains.
std::string lone_weight_file(std::string_view checkpoint, const std::set<std::string>& files);

/// The weight files of a folder, or a file itself. Throws if there are none or one is missing.
std::vector<Path> weight_files(const Path& checkpoint);

/// The tensors of weight_files(checkpoint), which are safetensors or PyTorch's.
std::map<std::string, Tensor> read_weights(const Path& checkpoint);

}  // namespace planish
