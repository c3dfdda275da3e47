#include "convert/bundle.h"

#include "base/error.h"
#include "convert/checkpoint_import.h"
#include "convert/foreign.h"
#include "convert/onnx/import.h"
#include "convert/planish_file.h"
#include "hub/locate.h"

namespace planish {

Bundle load_bundle(const std::string& model, Contents contents, const RuntimeOptions& options) {
  const ModelLocation location = locate_model(model, Fetch::metadata);
  if (is_framework_model(location.path)) {
    if (contents == Contents::tokenizer) return {.name = location.name, .tokenizer = {.origin = location.name}};
    return import_foreign(model, location, "in a framework's own format", contents, options.trust_remote_code);
  }
  if (std::filesystem::is_directory(location.path)) return import_checkpoint(model, location, contents, options);
  const Path extension = location.path.extension();
  if (extension == ".json" || extension == ".safetensors")
    fail("{} is only a part of a model. Give the folder that holds it and its config.json.", location.name);
  if (extension == ".onnx") return import_onnx(model, location, contents);
  for (const char* other : {".gguf", ".bin"})
    if (extension == other)
      fail("{}: planish cannot read {} files. Give a .planish or .onnx file, or a model with safetensors weights.",
           location.name, other);
  return read_planish(location.path, location.name, contents);
}

}  // namespace planish
