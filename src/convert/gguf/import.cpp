#include "convert/gguf/import.h"

#include "base/error.h"
#include "base/json.h"
#include "base/strings.h"
#include "convert/gguf/description.h"
#include "convert/gguf/names.h"
#include "convert/gguf/tokenizer.h"
#include "convert/gguf/weights.h"

namespace planish {
namespace {

std::string stored_object(const GgufFile& file, const char* key) {
  const std::string text = file.text(key, "");
  return trimmed(text).empty() ? "" : json_text(parse_json(text, fmt::format("{} in {}", key, file.name())));
}

}  // namespace

Bundle import_gguf(const std::string& model, const ModelLocation& location, Contents contents) {
  std::vector<Path> parts;
  for (const std::string& name : gguf_part_names(location.path.filename())) {
    fetch_beside(model, name, Need::required);
    parts.push_back(location.path.parent_path() / name);
  }
  return import_gguf_parts(parts.empty() ? std::vector{location.path} : parts, location, contents);
}

Bundle import_gguf_parts(const std::vector<Path>& parts, const ModelLocation& location, Contents contents) {
  const GgufFile file = read_gguf(parts, location.name);
  Bundle bundle{.name = location.name, .files = parts};
  if (contents != Contents::tokenizer) {
    const auto [model_type, config, spec] = describe_gguf(file);
    Checkpoint checkpoint = gguf_checkpoint(file, spec);
    bundle.graph = build_decoder(spec, checkpoint);
    checkpoint.finish();
    bundle.usually_rounds_activations = true;
    bundle.facts = {.architecture = model_type, .context = spec.context, .config = config};
    bundle.facts.recipe = stored_object(file, kGgufRecipeKey);
    bundle.facts.measurements = stored_object(file, kGgufMeasurementsKey);
    for (const Path& part : parts) bundle.bytes += file_size(part);
    record_source(location, bundle);
  }
  GgufTokenizer tokenizer = read_gguf_tokenizer(file);
  bundle.tokenizer = std::move(tokenizer.files);
  bundle.facts.start_tokens = tokenizer.start_tokens;
  bundle.facts.stop_tokens = tokenizer.stop_tokens;
  return bundle;
}

}  // namespace planish
