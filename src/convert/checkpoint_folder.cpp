#include "convert/checkpoint_folder.h"

#include <algorithm>

#include "base/error.h"
#include "convert/planish_file.h"
#include "text/vocabulary_files.h"

namespace planish {

CheckpointFolder::CheckpointFolder(std::string model, ModelLocation location)
    : model_(std::move(model)),
      location_(std::move(location)),
      path_(is_directory(location_.path) ? location_.path : absolute(location_.path).parent_path()) {}

std::optional<Path> CheckpointFolder::find(const std::string& name) {
  fetch_beside(model_, name, Need::optional);
  Path file = path_ / name;
  if (!exists(file)) return std::nullopt;
  if (!std::ranges::count(files_, file)) files_.push_back(file);
  return file;
}

TokenizerFiles CheckpointFolder::tokenizer(const TokenizerFiles& inherited) {
  // Settings of its own must not be mixed with another's.
  TokenizerFiles files = find("tokenizer_config.json") ? TokenizerFiles{} : inherited;
  files.origin = location_.name;
  for (const auto& [name, member] : kTokenizerFiles) {
    const std::optional<Path> file = find(name);
    if (!file) continue;
    files.*member = read_file(*file, kMaxAssetBytes);
    if ((files.*member).empty() && file->extension() == ".json")
      fail("{} is empty. It was probably cut short; delete the file and fetch it again.", file->string());
  }
  if (files.tokenizer_json.empty())
    files.tokenizer_json = tokenizer_json_of_vocabulary(files, [&](const std::string& name) { return find(name); });
  if (files.tokenizer_json.empty()) files.tokenizer_json = inherited.tokenizer_json;
  return files;
}

}  // namespace planish
