#include "convert/checkpoint_import.h"

#include <fmt/ranges.h>

#include "base/error.h"
#include "convert/foreign.h"
#include "convert/image_config.h"
#include "convert/planish_file.h"
#include "formats/safetensors.h"
#include "models/families.h"
#include "text/vocabulary_files.h"

namespace planish {
namespace {

using std::filesystem::exists;

Config read_config(const ModelLocation& location) {
  if (exists(location.path / "config.json")) return Config::read(location.path / "config.json");
  if (const Path adapter = location.path / "adapter_config.json"; exists(adapter))
    fail("{} is only an adapter for {}. Merge it into that model first, with peft's merge_and_unload().", location.name,
         Config::read(adapter).text("base_model_name_or_path", "another model"));
  fail("{} has no config.json. Give the folder of a transformers checkpoint, or a .planish file.", location.name);
}

void add_new_ids(const std::vector<int64_t>& more, std::vector<int64_t>& ids) {
  for (const int64_t id : more)
    if (!std::ranges::count(ids, id)) ids.push_back(id);
}

}  // namespace

Bundle import_checkpoint(const std::string& model, const ModelLocation& location, Contents contents,
                         const RuntimeOptions& options) {
  Bundle bundle{.name = location.name, .tokenizer = {.origin = location.name}};
  const auto found = [&](const char* name) {
    if (exists(location.path / name)) bundle.files.push_back(location.path / name);
    return exists(location.path / name);
  };
  for (const auto& [name, member] : kTokenizerFiles)
    if (found(name)) bundle.tokenizer.*member = read_file(location.path / name, kMaxAssetBytes);
  const FindFile find = [&](const char* name) {
    fetch_beside(model, name, Need::optional);
    return found(name) ? std::optional(location.path / name) : std::nullopt;
  };
  if (bundle.tokenizer.tokenizer_json.empty())
    bundle.tokenizer.tokenizer_json = tokenizer_json_of_vocabulary(bundle.tokenizer, find);
  if (contents == Contents::tokenizer) return bundle;

  const Config config = read_config(location);
  if (found("adapter_config.json"))
    fail("{} holds an adapter beside its weights. Merge the two, or move the adapter's files away.", location.name);
  // timm's configs have no model_type.
  const std::string architecture =
      config.text(config.has("pretrained_cfg") && !config.has("model_type") ? "architecture" : "model_type");
  if (const std::vector<std::string> native = native_families(); !std::ranges::count(native, architecture)) {
    const std::string description = fmt::format(R"(a "{}" model, as its config.json says, and only {} are native)",
                                                architecture.substr(0, 100), fmt::join(native, ", "));
    Bundle converted = import_foreign(model, location, description, contents, options.trust_remote_code);
    converted.facts.architecture = architecture;
    converted.facts.preprocess = preprocess_of_checkpoint(location.path);
    if (bundle.tokenizer.tokenizer_json.empty()) bundle.tokenizer.tokenizer_json = converted.tokenizer.tokenizer_json;
    converted.tokenizer = std::move(bundle.tokenizer);
    return converted;
  }
  const Blueprint blueprint = describe_model(config, options.task);
  ModelFacts& facts = bundle.facts;
  facts = {.architecture = architecture, .context = blueprint.context, .revision = location.revision};
  // A local path means nothing on another machine, and may be private.
  facts.source =
      location.revision.empty() ? std::filesystem::canonical(location.path).filename().string() : location.name;
  for (const char* name : {"config.json", "generation_config.json"}) {
    if (!found(name)) continue;
    const Config settings = Config::read(location.path / name);
    add_new_ids(settings.integers("bos_token_id"), facts.start_tokens);
    add_new_ids(settings.integers("eos_token_id"), facts.stop_tokens);
  }
  if (const Path path = location.path / "generation_config.json"; exists(path))
    facts.generation_config = read_text_file(path, kMaxAssetBytes);

  Checkpoint checkpoint = Checkpoint::of_shapes_only();
  if (contents == Contents::shapes) {
    bundle.bytes = weight_bytes(model).value_or(0);
  } else {
    const Path folder = locate_model(model, Fetch::weights).path;
    checkpoint = Checkpoint(read_safetensors_folder(folder), location.name);
    for (const Path& file : safetensors_files(folder)) bundle.bytes += file_size(bundle.files.emplace_back(file));
    found("model.safetensors.index.json");
  }
  bundle.graph = blueprint.build(checkpoint);
  checkpoint.finish();
  facts.source_bytes = bundle.bytes;
  for (const Value* value : bundle.graph.constants())
    if (!value->name.empty()) facts.parameters += value->constant->size();
  return bundle;
}

}  // namespace planish
