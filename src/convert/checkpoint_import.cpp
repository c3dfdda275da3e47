#include "convert/checkpoint_import.h"

#include <fmt/ranges.h>

#include "base/error.h"
#include "base/json.h"
#include "base/progress.h"
#include "convert/audio_config.h"
#include "convert/checkpoint_folder.h"
#include "convert/foreign.h"
#include "convert/image_config.h"
#include "convert/lora.h"
#include "convert/planish_file.h"
#include "formats/weight_files.h"
#include "models/families.h"
#include "models/quantized/quantized.h"
#include "models/sentence_modules.h"

namespace planish {
namespace {

Config read_config(CheckpointFolder& folder) {
  if (const std::optional<Path> file = folder.find("config.json")) return Config::read(*file);
  const ModelLocation& location = folder.location();
  if (!is_directory(location.path))
    fail("{} holds only weights, and has no config.json beside it. Put the model's there.", location.name);
  for (const std::string& file : file_names_in(location.path))
    if (file.ends_with(".gguf") || file.ends_with(".onnx"))
      fail("{} has no config.json. If you mean {}, give that file's path.", location.name, file);
  fail("{} has no config.json. Give the folder of a transformers checkpoint, or a .planish file.", location.name);
}

// timm's configs have no model_type.
std::string architecture_of(const Config& config) {
  return config.text(config.has("pretrained_cfg") && !config.has("model_type") ? "architecture" : "model_type");
}

std::string why_foreign(const std::string& architecture) {
  const std::vector<std::string> native = native_families();
  if (std::ranges::count(native, architecture))
    return fmt::format(R"(a "{}" model of a class that is not native, though --task may pick a head that is)",
                       architecture);
  return fmt::format(R"(a "{}" model, as its config.json says, and only {} are native)", architecture.substr(0, 100),
                     fmt::join(native, ", "));
}

void add_new_ids(const std::vector<int64_t>& more, std::vector<int64_t>& ids) {
  for (const int64_t id : more)
    if (!std::ranges::count(ids, id)) ids.push_back(id);
}

void read_generation_settings(CheckpointFolder& folder, ModelFacts& facts) {
  for (const char* name : {"config.json", "generation_config.json"}) {
    const std::optional<Path> file = folder.find(name);
    if (!file) continue;
    const Config settings = Config::read(*file);
    add_new_ids(settings.integers("bos_token_id"), facts.start_tokens);
    add_new_ids(settings.integers("eos_token_id"), facts.stop_tokens);
  }
  if (const std::optional<Path> file = folder.find("generation_config.json"))
    facts.generation_config = read_text_file(*file, kMaxAssetBytes);
}

void read_speech_settings(CheckpointFolder& folder, const Shape& features, ModelFacts& facts) {
  folder.find("processor_config.json");
  folder.find("preprocessor_config.json");
  facts.framing = framing_of_checkpoint(folder.path(), *features[1].known(), *features[2].known());
  if (facts.generation_config.empty()) return;
  // Older fine-tuned models fix their language in config.json alone.
  const char* key = "forced_decoder_ids";
  Json generation = parse_json(facts.generation_config, "generation_config.json");
  if (!generation[key].is_null()) return;
  generation[key] = read_json(folder.path() / "config.json")[key];
  facts.generation_config = json_text(generation);
}

void read_scoring(CheckpointFolder& folder, const Config& config, HeadFacts& head) {
  if (head.task != kTextClassification || head.labels.size() != 1) return;
  read_cross_encoder_scoring(config, folder.find("config_sentence_transformers.json"), head);
}

Bundle convert_with_framework(CheckpointFolder& folder, const Config& config, Contents contents, bool trusts_code) {
  TokenizerFiles tokenizer = folder.tokenizer();
  const std::string architecture = architecture_of(config);
  const std::string description = why_foreign(architecture);
  if (!is_directory(folder.location().path))
    fail("{} holds the weights of {}. Name it pytorch_model.bin and give its folder.", folder.location().name,
         description);
  Bundle converted = import_foreign(folder.model(), folder.location(), description, contents, trusts_code);
  converted.facts.architecture = architecture;
  converted.facts.head = describe_head(config, task_of_class(config));
  read_scoring(folder, config, converted.facts.head);
  converted.facts.preprocess = preprocess_of_checkpoint(folder.path());
  if (tokenizer.tokenizer_json.empty()) tokenizer.tokenizer_json = converted.tokenizer.tokenizer_json;
  converted.tokenizer = std::move(tokenizer);
  return converted;
}

// A text encoder may have the further steps of sentence-transformers.
Blueprint blueprint_of(CheckpointFolder& folder, const Config& config, const std::string& task, Contents contents) {
  Blueprint blueprint = describe_model(config, task);
  if (blueprint.head.positions == 0 || !(task.empty() || asks_for_features(task))) return blueprint;
  const auto find = [&folder](const std::string& name) { return folder.find(name); };
  const auto weights = [&folder, contents](const std::string& part) {
    if (contents == Contents::shapes) return Checkpoint::of_shapes_only();
    for (const WeightLayout& layout : kWeightLayouts)
      if (folder.find(part + "/" + layout.single)) break;
    return Checkpoint(read_weights(folder.path() / part), folder.location().name + "/" + part);
  };
  return describe_sentence_model(config, {find, weights}).value_or(blueprint);
}

// Without what tells of the source's own rounding, and its local path, which may be private.
std::string lasting_config(const Config& config) {
  Json values = config.values();
  for (const char* key : {"quantization_config", "compression_config", "_name_or_path"}) values.erase(key);
  return json_text(values);
}

using WeightEdit = std::function<void(std::map<std::string, Tensor>&)>;

Bundle import_native(CheckpointFolder& folder, const Config& config, const std::string& task, Contents contents,
                     const WeightEdit& edit = {}) {
  const ModelLocation& location = folder.location();
  QuantizedFormat quantized = quantized_format_of_model(config);
  const Blueprint blueprint = blueprint_of(folder, config, task, contents);
  Bundle bundle{.name = location.name, .tokenizer = folder.tokenizer()};
  bundle.facts = {.architecture = architecture_of(config), .context = blueprint.context, .head = blueprint.head};
  if (is_decoder_family(bundle.facts.architecture)) bundle.facts.config = lasting_config(config);
  if (blueprint.head.takes_images()) {
    folder.find("processor_config.json");
    folder.find("preprocessor_config.json");
    bundle.facts.preprocess = preprocess_of_checkpoint(folder.path());
  }
  read_scoring(folder, config, bundle.facts.head);
  read_generation_settings(folder, bundle.facts);

  Checkpoint checkpoint = Checkpoint::of_shapes_only();
  if (contents == Contents::shapes) {
    bundle.bytes = weight_bytes(folder.model()).value_or(0);
  } else {
    const Path path = locate_model(folder.model(), Fetch::weights).path;
    std::map<std::string, Tensor> weights = read_weights(path);
    if (edit) edit(weights);
    checkpoint = Checkpoint(weights, location.name);
    for (const Path& file : weight_files(path)) bundle.bytes += file_size(bundle.files.emplace_back(file));
    for (const WeightLayout& layout : kWeightLayouts)
      if (exists(folder.path() / layout.index)) bundle.files.push_back(folder.path() / layout.index);
  }
  // AutoGPTQ kept its settings in a file of their own.
  const auto is_gptq = [](const auto& entry) { return entry.first.ends_with(".qweight"); };
  if (!quantized && std::ranges::any_of(checkpoint.weights(), is_gptq))
    if (const auto file = folder.find("quantize_config.json")) quantized = quantized_format(Config::read(*file));
  if (quantized) quantized(checkpoint);
  bundle.is_quantized = quantized != nullptr;
  bundle.graph = blueprint.build(checkpoint);
  checkpoint.finish();
  bundle.facts.decoder_start = blueprint.decoder_start;
  if (const Value* input = bundle.graph.inputs()[0]; input->name == "input_features")
    read_speech_settings(folder, input->shape(), bundle.facts);
  std::ranges::copy(folder.files(), std::back_inserter(bundle.files));
  record_source(location, bundle);
  return bundle;
}

bool holds_whole_weights(const Path& folder) {
  return std::ranges::any_of(kWeightLayouts, [&](const WeightLayout& layout) {
    return exists(folder / layout.single) || exists(folder / layout.index);
  });
}

CheckpointFolder base_of(const LoraAdapter& adapter, const std::string& chosen) {
  const std::string& name = adapter.location().name;
  if (chosen.empty() && holds_whole_weights(adapter.location().path))
    fail(
        "{} holds an adapter beside whole weights, which may have it merged already. Name its base with --base, or "
        "move the adapter's files away.",
        name);
  const std::string base = chosen.empty() ? adapter.base() : chosen;
  try {
    CheckpointFolder folder(base, locate_model(base, Fetch::metadata));
    if (!is_directory(folder.location().path) && !has_torch_extension(folder.location().path))
      fail("an adapter merges only into a checkpoint.");
    if (folder.find("adapter_config.json") && !holds_whole_weights(folder.path())) fail("that is an adapter too.");
    if (const Config config = read_config(folder); !is_native(config, kFeatureExtraction))
      fail("planish merges only into its native families, and {} is none. Use peft's merge_and_unload().",
           architecture_of(config));
    return folder;
  } catch (const Error& error) {
    fail("{} is an adapter for {}: {} --base names another.", name, base, error.what());
  }
}

Bundle import_adapter(CheckpointFolder& own, Contents contents, const RuntimeOptions& options) {
  LoraAdapter adapter(own.model(), own.location());
  Bundle bundle{.name = own.location().name, .tokenizer = own.tokenizer()};
  if (contents == Contents::tokenizer && !bundle.tokenizer.tokenizer_json.empty() && own.find("tokenizer_config.json"))
    return bundle;
  CheckpointFolder base = base_of(adapter, options.base);
  if (contents == Contents::tokenizer) return {.name = bundle.name, .tokenizer = own.tokenizer(base.tokenizer())};

  const Path weights_file = adapter.load();
  const Config config = adapter.adapted(read_config(base));
  const std::string task = options.task.empty() ? adapter.task(config) : options.task;
  if (!is_native(config, task))
    fail("{} is an adapter for a class that is not native. Pick a head with --task.", own.location().name);
  bundle = import_native(base, config, task, contents, [&](std::map<std::string, Tensor>& weights) {
    ThreadPool threads(options.threads);
    adapter.merge_into(weights, config, threads);
  });
  bundle.name = own.location().name;
  bundle.tokenizer = own.tokenizer(bundle.tokenizer);
  read_generation_settings(own, bundle.facts);
  bundle.bytes += file_size(bundle.files.emplace_back(weights_file));
  std::ranges::copy(own.files(), std::back_inserter(bundle.files));
  record_source(own.location(), bundle);
  return bundle;
}

}  // namespace

bool is_adapter(const ModelLocation& location) {
  std::error_code ignored;
  return is_directory(location.path, ignored) && exists(location.path / "adapter_config.json", ignored);
}

Bundle import_checkpoint(const std::string& model, const ModelLocation& location, Contents contents,
                         const RuntimeOptions& options) {
  CheckpointFolder folder(model, location);
  if (is_adapter(location) && folder.find("adapter_config.json")) return import_adapter(folder, contents, options);
  if (contents == Contents::tokenizer) return {.name = location.name, .tokenizer = folder.tokenizer()};
  const Config config = read_config(folder);
  if (!is_native(config, options.task))
    return convert_with_framework(folder, config, contents, options.trust_remote_code);
  return import_native(folder, config, options.task, contents);
}

}  // namespace planish
