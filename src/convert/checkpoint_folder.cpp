#include "convert/checkpoint_folder.h"

#include <algorithm>

#include "base/error.h"
#include "base/json.h"
#include "convert/planish_file.h"
#include "text/vocabulary_files.h"

namespace planish {
namespace {

// Into the config, where transformers kept named templates before it gave each a file.
void add_template_for_tools(const Path& file, TokenizerFiles& files) {
  const std::string name = (file.parent_path().parent_path() / "tokenizer_config.json").string();
  Json config = files.tokenizer_config_json.empty() ? Json::object() : parse_json(files.tokenizer_config_json, name);
  if (!config.is_object()) fail("{} does not hold an object. Repair it or fetch it again.", name);
  config["chat_template"] = Json::array({Json{{"name", "default"}, {"template", files.chat_template_jinja}},
                                         Json{{"name", "tool_use"}, {"template", read_file(file, kMaxAssetBytes)}}});
  files.tokenizer_config_json = json_text(config);
  files.chat_template_jinja.clear();
}

}  // namespace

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
  if (!files.chat_template_jinja.empty())
    if (const std::optional<Path> file = find("additional_chat_templates/tool_use.jinja"))
      add_template_for_tools(*file, files);
  if (files.tokenizer_json.empty())
    files.tokenizer_json = tokenizer_json_of_vocabulary(files, [&](const std::string& name) { return find(name); });
  if (files.tokenizer_json.empty()) files.tokenizer_json = inherited.tokenizer_json;
  return files;
}

}  // namespace planish
