#include "models/families.h"

namespace planish {
namespace {

int64_t qwen_window(const Config& config) {
  return config.flag("use_sliding_window", false) ? sliding_window(config) : 0;
}

void slide_last_layers(const Config& config, DecoderSpec& spec) {
  const int64_t first = config.size("max_window_layers", 28, 0);
  set_windows(config, qwen_window(config), [&](int64_t layer) { return layer >= first; }, spec);
}

void add_qwen3_attention(const Config& config, StackSpec::AttentionModules& attention) {
  attention.qkv_bias = attention.output_bias = config.flag("attention_bias", false);
  attention.query_norm = "self_attn.q_norm";
  attention.key_norm = "self_attn.k_norm";
}

void add_qwen_experts(const Config& config, StackSpec& stack) {
  const std::string count_key = config.has("num_local_experts") ? "num_local_experts" : "num_experts";
  StackSpec::Mixture& mixture = stack.mixture.emplace(describe_mixture(config, count_key));
  mixture.router = "mlp.gate";
  mixture.expert_prefix = "mlp.experts.";
  mixture.expert = {.gate = "gate_proj",
                    .up = "up_proj",
                    .down = "down_proj",
                    .width = config.size("moe_intermediate_size"),
                    .activation = stack.feed_forward.activation};
  mixture.normalizes = config.flag("norm_topk_prob", false);
  mixture.plain_layers = config.integers("mlp_only_layers");
  for (int64_t layer = 0; layer < std::ssize(stack.attention.layers); ++layer)
    if ((layer + 1) % config.size("decoder_sparse_step", 1)) mixture.plain_layers.push_back(layer);
}

}  // namespace

DecoderSpec describe_qwen2(const Config& config) {
  DecoderSpec spec = describe_llama_like(config, {.context = 32768, .kv_heads = 32});
  slide_last_layers(config, spec);
  spec.stack.attention.qkv_bias = true;
  return spec;
}

DecoderSpec describe_qwen3(const Config& config) {
  DecoderSpec spec = describe_llama_like(config, {.context = 32768, .kv_heads = 32, .head_size = 128});
  slide_last_layers(config, spec);
  add_qwen3_attention(config, spec.stack.attention);
  return spec;
}

DecoderSpec describe_qwen2_moe(const Config& config) {
  DecoderSpec spec = describe_llama_like(config, {.context = 32768, .kv_heads = 16});
  const int64_t end = config.size("max_window_layers", 28, 0);
  set_windows(config, qwen_window(config), [&](int64_t layer) { return layer % 2 == 0 && layer < end; }, spec);
  spec.stack.attention.qkv_bias = config.flag("qkv_bias", true);
  add_qwen_experts(config, spec.stack);
  StackSpec::Mixture& mixture = *spec.stack.mixture;
  mixture.shared_expert = "mlp.shared_expert";
  mixture.shared_gate = "mlp.shared_expert_gate";
  mixture.shared_width = config.size("shared_expert_intermediate_size");
  return spec;
}

DecoderSpec describe_qwen3_moe(const Config& config) {
  DecoderSpec spec = describe_llama_like(config, {.context = 32768, .kv_heads = 4});
  for (AttentionSpec& layer : spec.stack.attention.layers) layer.window = qwen_window(config);
  add_qwen3_attention(config, spec.stack.attention);
  add_qwen_experts(config, spec.stack);
  return spec;
}

}  // namespace planish
