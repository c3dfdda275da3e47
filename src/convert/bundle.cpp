#include "convert/bundle.h"

#include "base/error.h"
#include "base/progress.h"
#include "compiler/precision.h"
#include "convert/checkpoint_folder.h"
#include "convert/checkpoint_import.h"
#include "convert/foreign.h"
#include "convert/gguf/import.h"
#include "convert/ollama/import.h"
#include "convert/onnx/import.h"
#include "convert/planish_file.h"
#include "formats/gguf.h"
#include "formats/torch_file.h"
#include "formats/weight_files.h"
#include "hub/locate.h"
#include "ops/quantization.h"

namespace planish {
namespace {

// Without a config, the converter explains what else can be done with a state dict.
bool is_weights_file(const std::string& model, const ModelLocation& location) {
  if (!has_torch_extension(location.path)) return false;
  return !is_framework_model(location.path) ||
         (CheckpointFolder(model, location).find("config.json") && !holds_torch_program(location.path));
}

Bundle read_bundle(const std::string& model, Contents contents, const RuntimeOptions& options) {
  const Contents wanted = std::exchange(contents, contents == Contents::interface ? Contents::everything : contents);
  const bool is_ollama = is_ollama_model(model);
  const ModelLocation location = is_ollama ? ModelLocation{.name = model} : locate_model(model, Fetch::metadata);
  if (!options.base.empty() && !is_adapter(location))
    warn(location.name + " is no adapter, so --base does not apply to it");
  if (is_ollama) return import_ollama(model, contents);
  if (is_gguf_file(location.path)) return import_gguf(model, location, contents);
  if (!is_directory(location.path) && is_weights_file(model, location))
    return import_checkpoint(model, location, contents, options);
  if (is_framework_model(location.path)) {
    if (contents == Contents::tokenizer) return {.name = location.name, .tokenizer = {.origin = location.name}};
    return import_foreign(model, location, "in a framework's own format", contents, options.trust_remote_code);
  }
  if (std::filesystem::is_directory(location.path)) return import_checkpoint(model, location, contents, options);
  const Path extension = location.path.extension();
  if (extension == ".json" || extension == ".safetensors")
    fail("{} is only a part of a model. Give the folder that holds it and its config.json.", location.name);
  if (extension == ".onnx" || extension == ".engine") return import_onnx(model, location, wanted);
  return read_planish(location.path, location.name, contents);
}

std::optional<DType> state_type(const std::string& name) {
  if (name.empty()) return std::nullopt;
  if (name == "int8") return DType::i8;
  if (name == "f16" || name == "f32") return name == "f16" ? DType::f16 : DType::f32;
  fail<UsageError>("'{}' is no type for the KV cache. Choose f32, f16 or int8.", name);
}

void settle_activations(Bundle& bundle, const std::string& wanted) {
  if (wanted.empty() && bundle.usually_rounds_activations)
    bundle.unrounded = std::make_shared<Graph>(bundle.graph.clone());
  if (bundle.unrounded || wanted == "int8") round_activations(bundle.graph);
  const bool rounds = std::ranges::any_of(bundle.graph.nodes(), [](const Node& node) { return node.op.as<Encode>(); });
  if (wanted == "float" && rounds)
    warn(bundle.name + " says how its activations are rounded, so --activations does not apply to it");
  if (wanted == "int8" && !rounds)
    warn(bundle.name + " has no integer weights from another tool, so --activations does not apply to it");
}

}  // namespace

void record_source(const ModelLocation& location, Bundle& bundle) {
  ModelFacts& facts = bundle.facts;
  // A local path means nothing on another machine, and may be private.
  const Path local = is_directory(location.path) ? canonical(location.path).filename() : location.path.stem();
  facts.source = location.is_downloaded ? location.name : local.string();
  facts.revision = location.revision;
  facts.source_bytes = bundle.bytes;
  facts.parameters = 0;
  for (const Value* value : bundle.graph.constants())
    if (!value->name.empty()) facts.parameters += value->constant->size();
}

std::string type_name_of(const Value& weight) {
  return weight.type.encoding.is_plain() ? std::string(name_of(weight.type.dtype)) : weight.type.encoding.code_name();
}

std::map<std::string, int64_t> weight_types_of(const Bundle& bundle) {
  std::map<std::string, int64_t> counts = bundle.weight_types;
  if (!counts.empty()) return counts;
  for (const Value* value : bundle.graph.constants())
    if (value->type.rank() > 1 && is_float(value->type.dtype)) counts[type_name_of(*value)] += value->constant->size();
  return counts;
}

std::string precision_of(const Bundle& bundle) {
  std::multimap<int64_t, std::string, std::greater<>> by_count;
  int64_t total = 0;
  for (const auto& [type, count] : weight_types_of(bundle)) total += by_count.emplace(count, type)->first;
  std::string text;
  for (const auto& [count, type] : by_count)
    if (text.empty() || 10 * count >= total) text += text.empty() ? type : "+" + type;
  return text;
}

Bundle load_bundle(const std::string& model, Contents contents, const RuntimeOptions& options, Purpose purpose) {
  if (const std::string& type = options.activations; !type.empty() && type != "float" && type != "int8")
    fail<UsageError>("a model cannot be loaded with '{}' activations. Choose float or int8.", type);
  const std::optional<DType> state = state_type(options.kv_cache);
  Bundle bundle = read_bundle(model, contents, options);
  if (contents == Contents::tokenizer) return bundle;
  if (purpose == Purpose::running) {
    settle_activations(bundle, options.activations);
    if (state && !keep_state_in(*state, bundle.graph))
      warn(bundle.name + " has no KV cache, so --kv-cache does not apply to it");
    if (state && bundle.unrounded) keep_state_in(*state, *bundle.unrounded);
  }
  if (bundle.facts.context == 0) check_task(bundle.facts.head, options.task, bundle.name);
  warn_if_untrained(bundle.graph, bundle.name);
  return bundle;
}

}  // namespace planish
