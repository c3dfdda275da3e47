#include "models/families.h"

#include <strings.h>

#include <algorithm>
#include <map>

#include "base/error.h"
#include "models/encoder_families.h"
#include "ops/experts.h"

namespace planish {
namespace {

const std::map<std::string, DecoderSpec (*)(const Config&)>& describers() {
  static const std::map<std::string, DecoderSpec (*)(const Config&)> families{
      {"gemma2", describe_gemma2},       {"gemma3", describe_gemma3},       {"gemma3_text", describe_gemma3_text},
      {"gpt2", describe_gpt2},           {"granite", describe_granite},     {"llama", describe_llama},
      {"mistral", describe_mistral},     {"mixtral", describe_mixtral},     {"phi3", describe_phi3},
      {"qwen2", describe_qwen2},         {"qwen2_moe", describe_qwen2_moe}, {"qwen3", describe_qwen3},
      {"qwen3_moe", describe_qwen3_moe},
  };
  return families;
}

const std::map<std::string, Blueprint (*)(const Config&, const std::string& task)>& encoder_decoders() {
  static const std::map<std::string, Blueprint (*)(const Config&, const std::string&)> families{
      {"t5", describe_t5}, {"whisper", describe_whisper}};
  return families;
}

}  // namespace

std::vector<std::string> native_families() {
  std::vector<std::string> names = encoder_families();
  for (const auto& entry : describers()) names.push_back(entry.first);
  for (const auto& entry : encoder_decoders()) names.push_back(entry.first);
  std::ranges::sort(names);
  return names;
}

bool is_native(const Config& config, const std::string& task) {
  const std::string family = config.text("model_type", "");
  const auto generates = [](const std::string& name) {
    return name.ends_with("ForConditionalGeneration") || name == "T5WithLMHeadModel";
  };
  if (encoder_decoders().contains(family)) return std::ranges::all_of(config.texts("architectures"), generates);
  return describers().contains(family) || is_native_encoder(config, task);
}

Blueprint describe_model(const Config& config, const std::string& task) {
  if (is_native_encoder(config, task)) return describe_encoder(config, task);
  if (const auto other = encoder_decoders().find(config.text("model_type")); other != encoder_decoders().end())
    return other->second(config, task);
  require_task(config, task, "text-generation");
  const DecoderSpec spec = describe_decoder(config);
  return {spec.context, [spec](Checkpoint& checkpoint) { return build_decoder(spec, checkpoint); }};
}

void require_task(const Config& config, const std::string& asked, std::string_view only) {
  if (!asked.empty() && asked != only)
    fail<UsageError>("planish runs a {} model for {} only. Leave out --task.", config.text("model_type"), only);
}

bool is_decoder_family(const std::string& model_type) { return describers().contains(model_type); }

DecoderSpec describe_decoder(const Config& config) {
  const auto& families = describers();
  const auto family = families.find(config.text("model_type"));
  PLANISH_CHECK(family != families.end());
  // Phi-3's checkpoints still name the code that transformers has since taken in.
  if (const std::string code = config.section("auto_map").text("AutoModelForCausalLM", "");
      !code.empty() && !code.ends_with("modeling_phi3.Phi3ForCausalLM"))
    config.refuse("auto_map",
                  "the model is defined by its own code, which planish does not run. If it is really a plain " +
                      family->first + ", remove that key");
  if (config.has("per_layer_config") && !config.section("per_layer_config").empty())
    config.refuse("per_layer_config", "planish does not support settings that differ by layer");
  if (!config.flag("is_causal", true))
    config.refuse("is_causal", "planish runs this family with causal attention only");
  // A class of another name may share the model_type and still compute something else.
  const auto is_known_class = [&](const std::string& name) {
    for (const auto& entry : families) {
      std::string stem = entry.first;
      std::erase(stem, '_');
      for (const char* head : {"ForCausalLM", "LMHeadModel", "DoubleHeadsModel", "Model"})
        if (strcasecmp(name.c_str(), (stem + head).c_str()) == 0) return true;
    }
    return name == "Gemma3ForConditionalGeneration";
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

void set_windows(const Config& config, int64_t window, const std::function<bool(int64_t layer)>& slides,
                 DecoderSpec& spec) {
  std::vector<AttentionSpec>& layers = spec.stack.attention.layers;
  const std::vector<std::string> types = config.texts("layer_types");
  if (!types.empty() && types.size() != layers.size())
    config.refuse("layer_types", "it must have an entry for each layer");
  for (int64_t index = 0; index < std::ssize(layers); ++index) {
    if (!types.empty() && types[index] != "full_attention" && types[index] != "sliding_attention")
      config.refuse("layer_types", "planish knows full_attention and sliding_attention");
    if (types.empty() ? slides(index) : types[index] == "sliding_attention") layers[index].window = window;
  }
}

StackSpec::Mixture describe_mixture(const Config& config, const std::string& count_key) {
  constexpr int64_t kMaxExpertsInAll = 65536;
  StackSpec::Mixture mixture{.experts = config.size(count_key), .chosen = config.size("num_experts_per_tok")};
  if (mixture.experts > Dispatch::kMaxExperts || mixture.experts * config.size("num_hidden_layers") > kMaxExpertsInAll)
    config.refuse(count_key,
                  fmt::format("the limit is {} a layer, and {} in all", Dispatch::kMaxExperts, kMaxExpertsInAll));
  if (mixture.chosen > mixture.experts) config.refuse("num_experts_per_tok", "there are fewer experts");
  return mixture;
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
