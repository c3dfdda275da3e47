#include "models/encoder_families.h"

#include <cmath>
#include <map>

#include "base/error.h"

namespace planish {
namespace {

const std::map<std::string, Blueprint (*)(const Config&, const std::string&)>& encoder_describers() {
  static const std::map<std::string, Blueprint (*)(const Config&, const std::string&)> families{
      {"bert", describe_bert},     {"distilbert", describe_distilbert},
      {"resnet", describe_resnet}, {"roberta", describe_roberta},
      {"vit", describe_vit},       {"xlm-roberta", describe_roberta},
  };
  return families;
}

// A class of another name may share the model_type and still compute something else.
bool is_encoder_class(std::string_view name, const Config& config, const std::string& task) {
  for (const std::string_view stem : {"Bert", "DistilBert", "ResNet", "Roberta", "ViT", "XLMRoberta"}) {
    if (!name.starts_with(stem)) continue;
    const std::string_view rest = name.substr(stem.size());
    return rest == "Model" || (rest.starts_with("For") && (!task.empty() || !task_of_class(config).empty()));
  }
  return false;
}

}  // namespace

std::vector<std::string> encoder_families() {
  std::vector<std::string> names;
  for (const auto& entry : encoder_describers()) names.push_back(entry.first);
  return names;
}

bool is_native_encoder(const Config& config, const std::string& task) {
  if (!encoder_describers().contains(config.text("model_type", ""))) return is_timm_resnet(config);
  const std::vector<std::string> classes = config.texts("architectures");
  return config.section("auto_map").empty() && !config.flag("is_decoder", false) &&
         (classes.empty() || is_encoder_class(classes[0], config, task));
}

Blueprint describe_encoder(const Config& config, const std::string& task) {
  return (config.has("model_type") ? encoder_describers().at(config.text("model_type")) : describe_timm_resnet)(config,
                                                                                                                task);
}

StackSpec describe_encoder_stack(const Config& config, const EncoderKeys& keys) {
  if (!config.section("pruned_heads").empty()) config.refuse("pruned_heads", "planish needs all heads in each layer");
  if (config.flag("is_causal", false)) config.refuse("is_causal", "planish runs this family as an encoder only");
  const int64_t width = config.size(keys.width, 768);
  const int64_t heads = config.size(keys.heads, 12);
  if (width % heads != 0) config.refuse(keys.heads, fmt::format("it must divide {}. Correct the file", keys.width));
  StackSpec stack{.causal = false};
  stack.norm = {.centres = true, .epsilon = static_cast<float>(config.positive("layer_norm_eps", 1e-12))};
  stack.attention.qkv_bias = stack.attention.output_bias = stack.feed_forward.bias = true;
  stack.attention.head_size = width / heads;
  const auto scale = static_cast<float>(1 / std::sqrt(stack.attention.head_size));
  stack.attention.layers = repeated_layers(config, keys.layers, {.heads = heads, .kv_heads = heads, .scale = scale});
  stack.feed_forward.width = config.size(keys.feed_forward, 3072);
  stack.feed_forward.activation = activation_function(config, keys.activation, "gelu");
  return stack;
}

}  // namespace planish
