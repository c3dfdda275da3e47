#include "models/families.h"

namespace planish {
namespace {

DecoderSpec describe_qwen(const Config& config, std::optional<int64_t> head_size) {
  DecoderSpec spec = describe_llama_like(config, {.context = 32768, .kv_heads = 32, .head_size = head_size});
  std::vector<AttentionSpec>& layers = spec.stack.attention.layers;
  const int64_t window = config.flag("use_sliding_window", false) ? sliding_window(config) : 0;
  const std::vector<std::string> types = config.texts("layer_types");
  if (!types.empty() && types.size() != layers.size())
    config.refuse("layer_types", "it must have an entry for each layer");
  for (size_t index = 0; index < layers.size(); ++index) {
    if (!types.empty() && types[index] != "full_attention" && types[index] != "sliding_attention")
      config.refuse("layer_types", "planish knows full_attention and sliding_attention");
    const bool slides =
        types.empty() ? index >= config.size("max_window_layers", 28, 0) : types[index] == "sliding_attention";
    if (slides) layers[index].window = window;
  }
  return spec;
}

}  // namespace

DecoderSpec describe_qwen2(const Config& config) {
  DecoderSpec spec = describe_qwen(config, std::nullopt);
  spec.stack.attention.qkv_bias = true;
  return spec;
}

DecoderSpec describe_qwen3(const Config& config) {
  DecoderSpec spec = describe_qwen(config, 128);
  spec.stack.attention.qkv_bias = spec.stack.attention.output_bias = config.flag("attention_bias", false);
  spec.stack.attention.query_norm = "self_attn.q_norm";
  spec.stack.attention.key_norm = "self_attn.k_norm";
  return spec;
}

}  // namespace planish
