#include "models/families.h"

#include <strings.h>

#include <algorithm>
#include <map>

#include "base/error.h"

namespace planish {
namespace {

const std::map<std::string, DecoderSpec (*)(const Config&)>& describers() {
  static const std::map<std::string, DecoderSpec (*)(const Config&)> families{
      {"gpt2", describe_gpt2},   {"llama", describe_llama}, {"mistral", describe_mistral},
      {"qwen2", describe_qwen2}, {"qwen3", describe_qwen3},
  };
  return families;
}

// Those that are more than a decoder.
const std::map<std::string, Blueprint (*)(const Config&, const std::string& task)>& other_families() {
  static const std::map<std::string, Blueprint (*)(const Config&, const std::string&)> families{};
  return families;
}

}  // namespace

std::vector<std::string> native_families() {
  std::vector<std::string> names;
  for (const auto& entry : describers()) names.push_back(entry.first);
  for (const auto& entry : other_families()) names.push_back(entry.first);
  return names;
}

Blueprint describe_model(const Config& config, const std::string& task) {
  if (config.has("quantization_config"))
    config.refuse("quantization_config",
                  "planish cannot read checkpoints that are already quantized. Use the float model");
  if (const auto other = other_families().find(config.text("model_type")); other != other_families().end())
    return other->second(config, task);
  if (!task.empty() && task != "text-generation")
    fail<UsageError>("planish runs a {} model for text-generation only. Leave out --task.", config.text("model_type"));
  const DecoderSpec spec = describe_decoder(config);
  return {spec.context, [spec](Checkpoint& checkpoint) { return build_decoder(spec, checkpoint); }};
}

DecoderSpec describe_decoder(const Config& config) {
  const auto& families = describers();
  const auto family = families.find(config.text("model_type"));
  PLANISH_CHECK(family != families.end());
  if (config.section("auto_map").has("AutoModelForCausalLM"))
    config.refuse("auto_map",
                  "the model is defined by its own code, which planish does not run. If it is really a plain " +
                      family->first + ", remove that key");
  if (config.has("per_layer_config") && !config.section("per_layer_config").empty())
    config.refuse("per_layer_config", "planish does not support settings that differ by layer");
  if (!config.flag("is_causal", true))
    config.refuse("is_causal", "planish runs this family with causal attention only");
  // A class of another name may share the model_type and still compute something else.
  const auto is_known_class = [&](const std::string& name) {
    for (const auto& entry : families)
      for (const char* head : {"ForCausalLM", "LMHeadModel", "DoubleHeadsModel", "Model"})
        if (strcasecmp(name.c_str(), (entry.first + head).c_str()) == 0) return true;
    return false;
  };
  if (!std::ranges::all_of(config.texts("architectures"), is_known_class))
    config.refuse("architectures", "planish supports only this family's own causal language model");
  return family->second(config);
}

std::vector<AttentionSpec> repeated_layers(const Config& config, const std::string& key,
                                           const AttentionSpec& attention) {
  constexpr int64_t kMaxLayers = 4096;
  if (config.size(key) > kMaxLayers) config.refuse(key, fmt::format("the limit is {}", kMaxLayers));
  return {static_cast<size_t>(config.size(key)), attention};
}

std::string activation_function(const Config& config, const std::string& key, const std::string& fallback) {
  static const std::map<std::string, std::string> functions{
      {"gelu", "gelu"}, {"gelu_fast", "gelu_tanh"}, {"gelu_new", "gelu_tanh"}, {"gelu_pytorch_tanh", "gelu_tanh"},
      {"relu", "relu"}, {"silu", "silu"},           {"swish", "silu"},
  };
  const auto found = functions.find(config.text(key, fallback));
  if (found == functions.end()) config.refuse(key, "planish supports relu, silu, gelu and gelu's tanh forms");
  return found->second;
}

}  // namespace planish
