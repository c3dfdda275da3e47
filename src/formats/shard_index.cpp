#include "formats/shard_index.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/json.h"
#include "formats/safetensors.h"

namespace planish {
namespace {

// Also true of a broken link, so that opening it reports what is wrong.
bool is_listed(const Path& path) {
  std::error_code ignored;
  return exists(symlink_status(path, ignored));
}

// The tensors that each weight file must hold; none for an unsharded checkpoint.
std::map<std::string, std::set<std::string>> shards_in(const Path& folder) {
  if (is_listed(folder / kSafetensorsName)) return {{std::string(kSafetensorsName), {}}};
  const Path index = folder / kShardIndexName;
  if (!is_listed(index)) {
    std::error_code error;
    std::set<std::string> files;
    for (const auto& entry : std::filesystem::directory_iterator(folder, error)) files.insert(entry.path().filename());
    if (error) fail("cannot read the folder {}: {}. Check the path.", folder.string(), error.message());
    fail_no_safetensors(folder.string(), files);
  }
  auto shards = read_shard_index(index);
  for (const auto& [shard, names] : shards)
    if (!is_listed(folder / shard))
      fail("{} lists {}, which is missing. Copy or download that file too.", index.string(), shard);
  return shards;
}

}  // namespace

std::map<std::string, std::set<std::string>> read_shard_index(const Path& index) {
  const Json contents = read_json(index);
  const auto map = contents.find("weight_map");
  if (map == contents.end() || !map->is_object() || map->empty() || !std::ranges::all_of(*map, &Json::is_string))
    fail("{} has no weight_map from tensor names to file names. Fetch it again.", index.string());
  std::map<std::string, std::set<std::string>> shards;
  for (const auto& [name, shard] : map->items()) {
    // The name is judged, not where it resolves to: in a Hugging Face cache every file is a link out of its folder.
    const std::string normal = Path(shard.get<std::string>()).lexically_normal();
    if (!is_contained_name(normal))
      fail("{} puts tensor '{}' in {}, which is not a file in the model's folder. Do not use this model.",
           index.string(), name, json_text(shard));
    shards[normal].insert(name);
  }
  return shards;
}

void fail_no_safetensors(std::string_view checkpoint, const std::set<std::string>& files) {
  for (const std::string& file : files)
    if (file.ends_with(".safetensors"))
      fail("{} has {} but neither {} nor {}. Add the index if it is one of several shards; otherwise rename it.",
           checkpoint, file, kSafetensorsName, kShardIndexName);
  constexpr std::array<std::pair<std::string_view, std::string_view>, 9> kOtherFormats{{{".gguf", "GGUF"},
                                                                                        {".onnx", "ONNX"},
                                                                                        {".bin", "PyTorch"},
                                                                                        {".pt", "PyTorch"},
                                                                                        {".pth", "PyTorch"},
                                                                                        {".ckpt", "PyTorch"},
                                                                                        {".h5", "TensorFlow"},
                                                                                        {".keras", "Keras"},
                                                                                        {".msgpack", "Flax"}}};
  for (const auto& [extension, format] : kOtherFormats)
    for (const std::string& file : files)
      if (file.ends_with(extension) && file != "training_args.bin")
        fail(
            "{} has {} weights ({}), which are not supported yet, and no safetensors. Use the model's safetensors "
            "checkpoint, or write one with transformers' save_pretrained.",
            checkpoint, format, file);
  fail("{} has no weights: neither {} nor {} is there. Check that it is the model and is complete.", checkpoint,
       kSafetensorsName, kShardIndexName);
}

std::vector<Path> safetensors_files(const Path& folder) {
  std::vector<Path> files;
  for (const auto& [shard, names] : shards_in(folder)) files.push_back(folder / shard);
  return files;
}

std::map<std::string, Tensor> read_safetensors_folder(const Path& folder) {
  std::map<std::string, Tensor> tensors;
  for (const auto& [shard, names] : shards_in(folder)) {
    const std::string path = folder / shard;
    const SafetensorsFile file(path);
    for (const std::string& name : names)
      if (!file.tensors().contains(name))
        fail("{} lacks tensor '{}', which the index puts there. Fetch the index and the shards again.", path, name);
    for (const auto& [name, tensor] : file.tensors())
      if (!tensors.emplace(name, tensor).second)
        fail("{} repeats tensor '{}' of another shard. Fetch the index and the shards again.", path, name);
  }
  return tensors;
}

}  // namespace planish
