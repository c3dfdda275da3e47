#include "convert/lora.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/progress.h"
#include "base/strings.h"
#include "base/system.h"
#include "base/tensor.h"
#include "convert/low_rank.h"
#include "formats/weight_files.h"
#include "hub/hf_name.h"
#include "models/families.h"
#include "text/pattern.h"

namespace planish {
namespace {

using NamedTensors = std::map<std::string, Tensor>;

constexpr const char* kMergeAdvice = "Merge it with peft's merge_and_unload(), and give planish the result";
constexpr const char* kHeadWeight = "lm_head.weight";
constexpr size_t kMaxAdapterKeys = 20'000;

// Options that are honoured, or that only matter in training. Any other must be off.
bool is_known_lora_option(const std::string& key) {
  static const std::set<std::string> known{"alpha_pattern",
                                           "astra_config",
                                           "auto_mapping",
                                           "base_model_name_or_path",
                                           "bias",
                                           "corda_config",
                                           "ensure_weight_tying",
                                           "eva_config",
                                           "exclude_modules",
                                           "fan_in_fan_out",
                                           "inference_mode",
                                           "init_lora_weights",
                                           "layers_pattern",
                                           "layers_to_transform",
                                           "loftq_config",
                                           "lora_alpha",
                                           "lora_bias",
                                           "lora_dropout",
                                           "lora_ga_config",
                                           "megatron_core",
                                           "merge_weights",
                                           "modules_to_save",
                                           "peft_type",
                                           "peft_version",
                                           "qalora_group_size",
                                           "r",
                                           "rank_pattern",
                                           "revision",
                                           "runtime_config",
                                           "target_modules",
                                           "task_type",
                                           "trainable_token_indices",
                                           "use_dora",
                                           "use_rslora"};
  return known.contains(key);
}

void check_lora_options(const Config& config, const OrderedJson& options) {
  if (config.text("peft_type", "LORA") != "LORA")
    config.refuse("peft_type", fmt::format("planish merges only LORA. {}", kMergeAdvice));
  for (const auto& [key, value] : options.items())
    if (!is_known_lora_option(key) && !value.empty() && value != false)
      config.refuse(key, fmt::format("planish cannot honour that. {}", kMergeAdvice));
  // Others, such as pissa, olora and loftq, change the base's weights as well.
  static const std::set<std::string> harmless{"gaussian", "eva", "orthogonal"};
  if (const char* key = "init_lora_weights"; options.contains(key) && options[key].is_string())
    if (!harmless.contains(lower_case(config.text(key))))
      config.refuse(key, fmt::format("the adapter then needs a changed base. {}", kMergeAdvice));
}

OrderedJson read_lora_options(const Path& path) {
  if (read_json(path).flatten().size() > kMaxAdapterKeys)
    fail("{} has more than {} values. Check that it is an adapter's config.", path.string(), kMaxAdapterKeys);
  return OrderedJson::parse(read_file(path, kMaxJsonBytes));
}

bool names_module(const std::string& module, const std::string& tail) {
  return module == tail || module.ends_with("." + tail);
}

bool is_token_table(const std::string& module) {
  constexpr std::array kTables{"embed_tokens", "wte", "shared", "word_embeddings"};
  return std::ranges::any_of(kTables, [&](const char* table) { return names_module(module, table); });
}

bool pattern_fits(const std::string& pattern, const std::string& module) {
  if (pattern.find_first_of("^$*+?()[]{}|\\") == std::string::npos) return names_module(module, pattern);
  bool fits = false;
  Regex::regex(R"((?:\A|\.)(?:)" + pattern + R"()\z)").for_each_match(module, [&](size_t, size_t) { fits = true; });
  return fits;
}

// A checkpoint may lack the outermost module of the class that was trained, or have one more.
class BaseWeights {
 public:
  BaseWeights(NamedTensors& weights, std::string adapter) : weights_(weights), adapter_(std::move(adapter)) {
    for (const auto& [name, tensor] : weights)
      by_inner_name_[inner(modern(name))] = by_name_[modern(name)] = &weights[name];
  }

  Tensor* find(const std::string& name) {
    if (weights_.contains(name)) return &weights_[name];
    if (by_name_.contains(name)) return by_name_[name];
    if (by_name_.contains(inner(name))) return by_name_[inner(name)];
    return by_inner_name_.contains(name) ? by_inner_name_[name] : nullptr;
  }

  Tensor& at(const std::string& name) {
    Tensor* found = find(name);
    if (!found) misfit(fmt::format("the base has no {}", printable(name)));
    return *found;
  }

  void put(const std::string& name, const Tensor& tensor) { (find(name) ? *find(name) : weights_[name]) = tensor; }

  [[noreturn]] void misfit(std::string_view how) const {
    fail("{} does not fit its base: {}. Give the model that it was trained on with --base.", adapter_, how);
  }

 private:
  static std::string inner(const std::string& name) { return name.substr(name.find('.') + 1); }
  // The name that transformers gives a stored tensor as it loads it, and so the one that peft saves.
  static std::string modern(const std::string& name) {
    for (const auto& [stored, loaded] :
         {std::pair<std::string, std::string>{"language_model.model.", "model.language_model."},
          {"language_model.lm_head.", "lm_head."},
          {"vision_tower.vision_model.", "model.vision_tower."}})
      if (name.starts_with(stored)) return loaded + name.substr(stored.size());
    if (name.ends_with(".gamma")) return name.substr(0, name.size() - 5) + "weight";
    return name.ends_with(".beta") ? name.substr(0, name.size() - 4) + "bias" : name;
  }

  NamedTensors& weights_;
  std::string adapter_;
  std::map<std::string, Tensor*> by_name_;
  std::map<std::string, Tensor*> by_inner_name_;
};

Tensor with_rows(const Tensor& table, const std::vector<int64_t>& ids, const Tensor& rows, const BaseWeights& base) {
  if (table.shape().size() != 2 || rows.shape() != std::vector{std::ssize(ids), table.shape()[1]} ||
      std::ranges::any_of(ids, [&](int64_t id) { return id < 0 || id >= table.shape()[0]; }))
    base.misfit("trainable_token_indices does not match the table of tokens");
  Tensor result = TensorView(converted(table, DType::f32)).copy();
  const Tensor numbers = converted(rows, DType::f32);
  const int64_t width = table.shape()[1];
  for (size_t row = 0; row < ids.size(); ++row)
    std::ranges::copy(numbers.values<float>().subspan(row * width, width), &result.values<float>()[ids[row] * width]);
  return result;
}

// A convolution's factors count as matrices.
LowRankUpdate update_of(const std::string& module, const NamedTensors& parts, const Tensor& weight, bool is_conv1d,
                        const BaseWeights& base) {
  const bool is_table = parts.contains("lora_embedding_A");
  const auto factor = [&](const char* name) {
    const auto found = parts.find(name);
    if (found == parts.end() || found->second.shape().size() < 2 || found->second.size() == 0)
      base.misfit(fmt::format("{}.{} is missing or is no matrix", printable(module), name));
    return converted(found->second, DType::f32)
        .reshaped({found->second.shape()[0], found->second.size() / found->second.shape()[0]});
  };
  LowRankUpdate update{.up = factor(is_table ? "lora_embedding_B" : "lora_B.weight"),
                       .down = factor(is_table ? "lora_embedding_A" : "lora_A.weight"),
                       .transposed = is_table || is_conv1d};
  for (const char* name : {"lora_magnitude_vector", "lora_magnitude_vector.weight"})
    if (parts.contains(name)) update.magnitudes = converted(parts.at(name), DType::f32);
  const int64_t outputs = update.up.shape()[0];
  const int64_t inputs = update.down.shape()[1];
  const int64_t rows = update.transposed ? inputs : outputs;
  if (weight.shape().size() < 2 || weight.shape()[0] != rows ||
      weight.size() / rows != (update.transposed ? outputs : inputs) ||
      update.up.shape()[1] != update.down.shape()[0] ||
      (update.magnitudes.size() != 0 && update.magnitudes.size() != outputs))
    base.misfit(fmt::format("{} has the shape {}, and its factors {} and {}", printable(module),
                            shape_text(weight.shape()), shape_text(update.up.shape()),
                            shape_text(update.down.shape())));
  return update;
}

Tensor with_bias_update(const Tensor& bias, const Tensor& update, float scale, const BaseWeights& base) {
  if (bias.shape() != update.shape()) base.misfit("a lora_B.bias has another shape than the bias");
  Tensor result = TensorView(converted(bias, DType::f32)).copy();
  const Tensor numbers = converted(update, DType::f32);
  for (int64_t at = 0; at < result.size(); ++at) result.values<float>()[at] += scale * numbers.values<float>()[at];
  return result;
}

}  // namespace

LoraAdapter::LoraAdapter(std::string model, ModelLocation location)
    : model_(std::move(model)),
      location_(std::move(location)),
      config_(Config::read(location_.path / "adapter_config.json")),
      in_order_(read_lora_options(location_.path / "adapter_config.json")) {
  check_lora_options(config_, in_order_);
}

std::string LoraAdapter::base() const {
  const char* key = "base_model_name_or_path";
  std::string name = config_.text(key, "");
  if (std::error_code ignored; !location_.is_downloaded && is_directory(Path(name), ignored)) return name;
  if (!is_repository_id(name))
    config_.refuse(key, location_.is_downloaded
                            ? "a downloaded adapter may only name a Hugging Face id. Give its base with --base"
                            : "that is neither a folder here nor a Hugging Face id. Give the base with --base");
  // With a revision, it cannot be taken for a path.
  const std::string revision = config_.text("revision", "main");
  if (!is_contained_name(revision) || revision.find(':') != std::string::npos)
    config_.refuse("revision", "that is no branch, tag or commit. Give the base with --base");
  return name + "@" + revision;
}

std::string LoraAdapter::task(const Config& base) const {
  static const std::map<std::string, std::string> tasks{{"", ""},
                                                        {"CAUSAL_LM", ""},
                                                        {"SEQ_2_SEQ_LM", ""},
                                                        {"SEQ_CLS", "text-classification"},
                                                        {"TOKEN_CLS", "token-classification"},
                                                        {"QUESTION_ANS", "question-answering"},
                                                        {"FEATURE_EXTRACTION", "feature-extraction"}};
  const auto found = tasks.find(config_.text("task_type", ""));
  if (found == tasks.end()) config_.refuse("task_type", "planish does not know that task");
  if (found->second.empty()) return "";
  try {
    describe_model(base, found->second);
  } catch (const UsageError&) {
    config_.refuse("task_type",
                   fmt::format("planish has no such head for {}. {}", base.text("model_type"), kMergeAdvice));
  }
  return found->second;
}

Path LoraAdapter::load() {
  const auto* const name = std::ranges::find_if(kAdapterWeights, [&](const char* file) {
    fetch_beside(model_, file, Need::if_present);
    return exists(location_.path / file);
  });
  if (name == kAdapterWeights.end())
    fail("{} has neither {} nor {}. Fetch the adapter's weights too.", location_.name, kAdapterWeights[0],
         kAdapterWeights[1]);
  static const std::set<std::string> lora_parts{"lora_A.weight",
                                                "lora_B.weight",
                                                "lora_B.bias",
                                                "lora_embedding_A",
                                                "lora_embedding_B",
                                                "lora_magnitude_vector",
                                                "lora_magnitude_vector.weight"};
  for (const auto& [stored, tensor] : read_weights(location_.path / *name)) {
    std::string key = "." + stored;
    for (const std::string_view wrapper :
         {".base_model.model.", "._orig_mod.", ".token_adapter.", ".base_layer.", ".modules_to_save.", ".default."})
      if (const size_t at = key.find(wrapper); at != std::string::npos) key.replace(at, wrapper.size(), ".");
    key.erase(0, 1);
    const size_t dot = std::min(key.find(".lora_"), key.rfind('.'));
    const std::string module = key.substr(0, dot);
    const std::string part = key.substr(dot + 1);
    if (module.ends_with(".original_module")) continue;
    if (dot == std::string::npos || !is_float(tensor.dtype()) ||
        (part.starts_with("lora_") && !lora_parts.contains(part)))
      fail("{} holds {}, which planish cannot merge. {}.", location_.name, printable(stored), kMergeAdvice);
    if (part == "trainable_tokens_delta")
      token_rows_[module] = tensor;
    else
      (part.starts_with("lora_") ? updates_ : replacements_)[module][part] = tensor;
  }
  if (updates_.empty() && replacements_.empty() && token_rows_.empty())
    fail("{} holds no tensors in {}. Save the adapter again.", location_.name, *name);
  return location_.path / *name;
}

Config LoraAdapter::adapted(const Config& base) const {
  if (base.has("quantization_config"))
    base.refuse("quantization_config", "an adapter merges only into float weights. Give the float model with --base");
  Json config = base.values();
  for (const auto& [module, parts] : replacements_) {
    if (!parts.contains("weight") || parts.at("weight").shape().size() != 2 || parts.at("weight").size() == 0) continue;
    const int64_t rows = parts.at("weight").shape()[0];
    if (is_token_table(module)) config["vocab_size"] = rows;
    const bool is_classifier = module == "classifier" || module == "classifier.out_proj";
    // The base's class says what its own classifier is for, and this one takes its place.
    if (is_classifier && !task(base).empty() && task(base) != task_of_class(base)) config.erase("architectures");
    if (is_classifier && base.section("id2label").values().size() != rows) {
      config["id2label"] = Json::object();
      config.erase("label2id");
      for (int64_t label = 0; label < rows; ++label)
        config["id2label"][std::to_string(label)] = fmt::format("LABEL_{}", label);
    }
  }
  return Config::of(config, "the config.json of the base of " + location_.name);
}

double LoraAdapter::scale_of(const std::string& module, int64_t rank) const {
  const auto setting = [&](const char* patterns, const char* key) {
    const Config section = config_.section(patterns);
    if (!section.empty())
      for (const auto& entry : in_order_.at(patterns).items())
        if (pattern_fits(entry.key(), module)) return section.positive(entry.key());
    return config_.positive(key, 8);
  };
  const auto stored = static_cast<double>(rank);
  if (setting("rank_pattern", "r") != stored)
    config_.refuse("r", fmt::format("but {} has the rank {}. Check that the config belongs to these weights",
                                    printable(module), rank));
  return setting("alpha_pattern", "lora_alpha") / (config_.flag("use_rslora", false) ? std::sqrt(stored) : stored);
}

std::vector<int64_t> LoraAdapter::trained_tokens(const std::string& module) const {
  const char* key = "trainable_token_indices";
  if (config_.has(key) && in_order_.at(key).is_object())
    for (const auto& entry : in_order_.at(key).items())
      if (names_module(module, entry.key())) return config_.section(key).integers(entry.key());
  return config_.integers(key);
}

bool LoraAdapter::saves_own_copy(const std::string& module) const {
  return !config_.flag("ensure_weight_tying", false) &&
         std::ranges::any_of(config_.texts("modules_to_save"),
                             [&](const auto& name) { return module.ends_with(name); });
}

void LoraAdapter::merge_into(NamedTensors& weights, const Config& base_config, ThreadPool& threads) const {
  BaseWeights base(weights, location_.name);
  // In peft, a head that is tied to the table of tokens shares its stored numbers, but not its LoRA or its copy.
  const std::string table = base.find("wte.weight") ? "wte.weight" : "embed_tokens.weight";
  const bool is_decoder = base.find(table) && !base_config.flag("is_encoder_decoder", false);
  const bool is_tied = is_decoder && (!base.find(kHeadWeight) || base_config.flag("tie_word_embeddings", false) ||
                                      base.at(kHeadWeight).data() == base.at(table).data());
  if (is_tied) base.put(kHeadWeight, base.at(table));
  const auto head_follows = [&](const std::string& module) {
    if (!is_decoder && is_token_table(module) && task(base_config).empty())
      fail("{} changes {}, which this family shares among modules. {}.", location_.name, printable(module),
           kMergeAdvice);
    return is_tied && is_token_table(module);
  };

  for (const auto& [module, parts] : replacements_)
    for (const auto& [part, tensor] : parts) {
      base.put(fmt::format("{}.{}", module, part), tensor);
      if (head_follows(module) && !saves_own_copy(module) && !replacements_.contains("lm_head"))
        base.put(kHeadWeight, tensor);
    }
  for (const auto& [module, rows] : token_rows_) {
    Tensor& tokens = base.at(module + ".weight");
    tokens = with_rows(tokens, trained_tokens(module), rows, base);
    if (head_follows(module) && !saves_own_copy("lm_head")) base.put(kHeadWeight, tokens);
  }

  // Rounding to f16 or bf16 would lose part of the update.
  uint64_t elements = 0;
  for (const auto& [module, parts] : updates_) elements += base.at(module + ".weight").size();
  const bool keeps_f32 = elements * sizeof(float) <= memory_limit() / 2;
  if (!keeps_f32) warn("the merged weights would not fit in memory as f32, so they are rounded to the base's own type");
  Progress progress("merging " + location_.name, updates_.size());
  for (const auto& [module, parts] : updates_) {
    head_follows(module);
    Tensor& weight = base.at(module + ".weight");
    // peft goes by the kind of layer, whatever fan_in_fan_out says.
    const bool is_conv1d = base_config.text("model_type") == "gpt2" && module != "lm_head";
    LowRankUpdate update = update_of(module, parts, weight, is_conv1d, base);
    if (config_.flag("use_dora", false) != (update.magnitudes.size() > 0))
      config_.refuse("use_dora", "that does not match the adapter's tensors. Check that the config belongs to them");
    update.scale = static_cast<float>(scale_of(module, update.down.shape()[0]));
    weight = converted(apply_update(weight, update, threads), keeps_f32 ? DType::f32 : weight.dtype());
    if (parts.contains("lora_B.bias")) {
      if (!base.find(module + ".bias"))
        config_.refuse("lora_bias", fmt::format("but {} has no bias to add it to", printable(module)));
      base.put(module + ".bias",
               with_bias_update(base.at(module + ".bias"), parts.at("lora_B.bias"), update.scale, base));
    }
    progress.advance();
  }
}

}  // namespace planish
