#include "formats/weight_files.h"

#include <algorithm>

#include "base/error.h"
#include "base/json.h"
#include "base/strings.h"
#include "formats/safetensors.h"
#include "formats/torch_file.h"

namespace planish {
namespace {

// Also true of a broken link, so that opening it reports what is wrong.
bool is_listed(const Path& path) {
  std::error_code ignored;
  return exists(symlink_status(path, ignored));
}

// The tensors that each weight file must hold; none for an unsharded checkpoint.
std::map<Path, std::set<std::string>> shards_in(const Path& checkpoint) {
  if (std::error_code ignored; is_regular_file(checkpoint, ignored)) return {{checkpoint, {}}};
  for (const auto& [single, index] : kWeightLayouts) {
    if (is_listed(checkpoint / single)) return {{checkpoint / single, {}}};
    if (!is_listed(checkpoint / index)) continue;
    std::map<Path, std::set<std::string>> shards;
    for (const auto& [shard, names] : read_shard_index(checkpoint / index)) {
      if (!is_listed(checkpoint / shard))
        fail("{} lists {}, which is missing. Copy or download that file too.", (checkpoint / index).string(), shard);
      shards[checkpoint / shard] = names;
    }
    return shards;
  }
  return {{checkpoint / lone_weight_file(checkpoint.string(), file_names_in(checkpoint)), {}}};
}

// What trainers save beside the weights.
bool is_training_state(std::string_view file) {
  constexpr std::array kStems{"training_args", "optimizer", "scheduler", "scaler", "rng_state", "adapter_model"};
  return std::ranges::any_of(kStems, [&](const char* stem) { return file.starts_with(stem); });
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

bool has_torch_extension(const Path& path) {
  const std::string extension = lower_case(path.extension().string());
  return extension == ".bin" || extension == ".pt" || extension == ".pth" || extension == ".ckpt";
}

std::set<std::string> file_names_in(const Path& folder) {
  std::error_code error;
  std::set<std::string> files;
  for (const auto& entry : std::filesystem::directory_iterator(folder, error)) files.insert(entry.path().filename());
  if (error) fail("cannot read the folder {}: {}. Check the path.", folder.string(), error.message());
  return files;
}

std::string lone_weight_file(std::string_view checkpoint, const std::set<std::string>& files) {
  const auto [single, index] = kWeightLayouts[0];
  std::vector<std::string> pickles;
  for (const std::string& file : files) {
    if (file.ends_with(".safetensors"))
      fail("{} has {} but neither {} nor {}. Add the index if it is one of several shards; otherwise rename it.",
           checkpoint, file, single, index);
    if (has_torch_extension(file) && !is_training_state(file) && file.find('/') == std::string::npos)
      pickles.push_back(file);
  }
  if (pickles.size() == 1) return pickles[0];
  if (!pickles.empty())
    fail(
        "{} has several PyTorch files, such as {} and {}. Name the one with the weights or, if they are shards, add "
        "{}.",
        checkpoint, pickles[0], pickles[1], kWeightLayouts[1].index);
  constexpr std::array<std::pair<std::string_view, std::string_view>, 4> kOtherFormats{
      {{".gguf", "GGUF"}, {".onnx", "ONNX"}, {".h5", "TensorFlow"}, {".keras", "Keras"}}};
  for (const auto& [extension, format] : kOtherFormats)
    for (const std::string& file : files)
      if (file.ends_with(extension))
        fail("{} has {} weights and no checkpoint. Name the file, such as {}, by its path or as ID:FILE.", checkpoint,
             format, file);
  fail(
      "{} has no weights that planish reads: none of {}, {} and {} is there. Check that it is the model and is "
      "complete.",
      checkpoint, single, index, kWeightLayouts[1].single);
}

std::vector<Path> weight_files(const Path& checkpoint) {
  std::vector<Path> files;
  for (const auto& [shard, names] : shards_in(checkpoint)) files.push_back(shard);
  return files;
}

std::map<std::string, Tensor> read_weights(const Path& checkpoint) {
  std::map<std::string, Tensor> tensors;
  for (const auto& [shard, names] : shards_in(checkpoint)) {
    const std::string path = shard;
    const auto held = has_torch_extension(shard) ? read_torch_file(shard) : SafetensorsFile(shard).tensors();
    for (const std::string& name : names)
      if (!held.contains(name))
        fail("{} lacks tensor '{}', which the index puts there. Fetch the index and the shards again.", path, name);
    for (const auto& [name, tensor] : held)
      if (!tensors.emplace(name, tensor).second)
        fail("{} repeats tensor '{}' of another shard. Fetch the index and the shards again.", path, name);
  }
  return tensors;
}

}  // namespace planish
