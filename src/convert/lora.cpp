#include "convert/lora.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/error.h"
#include "base/progress.h"
#include "base/strings.h"
#include "base/system.h"
#include "base/tensor.h"
#include "convert/lora_base.h"
#include "convert/lora_options.h"
#include "formats/weight_files.h"
#include "hub/hf_name.h"
#include "models/families.h"
#include "text/pattern.h"

namespace planish {
namespace {

constexpr const char* kHeadWeight = "lm_head.weight";

bool names_module(const std::string& module, const std::string& tail) {
  return module == tail || module.ends_with("." + tail);
}

bool is_token_table(const std::string& module) {
  constexpr std::array kTables{"embed_tokens", "wte", "shared", "word_embeddings"};
  return std::ranges::any_of(kTables, [&](const char* table) { return names_module(module, table); });
}

// As in transformers, two tables that differ are not tied, whatever the config says.
bool are_tied(const Tensor& table, const Tensor& head, const Config& config) {
  if (table.data() == head.data()) return true;
  return config.flag("tie_word_embeddings", false) && table.bytes() == head.bytes() &&
         std::memcmp(table.data(), head.data(), table.bytes()) == 0;
}

bool pattern_fits(const std::string& pattern, const std::string& module) {
  if (pattern.find_first_of("^$*+?()[]{}|\\") == std::string::npos) return names_module(module, pattern);
  bool fits = false;
  Regex::regex(R"((?:\A|\.)(?:)" + pattern + R"()\z)").for_each_match(module, [&](size_t, size_t) { fits = true; });
  return fits;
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

void LoraAdapter::merge_into(std::map<std::string, Tensor>& weights, const Config& base_config,
                             ThreadPool& threads) const {
  BaseWeights base(weights, location_.name);
  // In peft, a head that is tied to the table of tokens shares its stored numbers, but not its LoRA or its copy.
  const std::string table = base.find("wte.weight") ? "wte.weight" : "embed_tokens.weight";
  const bool is_decoder = base.find(table) && !base_config.flag("is_encoder_decoder", false);
  const bool is_tied =
      is_decoder && (!base.find(kHeadWeight) || are_tied(base.at(table), base.at(kHeadWeight), base_config));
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
