#include <cmath>

#include "models/families.h"

namespace planish {

DecoderSpec describe_llama_like(const Config& config, const LlamaDefaults& defaults) {
  constexpr int64_t kMaxHeadSize = 8192;
  const int64_t width = config.size("hidden_size");
  const int64_t heads = config.size("num_attention_heads", defaults.heads);
  const int64_t kv_heads = config.size(
      "num_key_value_heads", config.mentions("num_key_value_heads") ? heads : defaults.kv_heads.value_or(heads));
  if (heads % kv_heads) config.refuse("num_key_value_heads", "it must divide num_attention_heads");
  const int64_t head_size = config.size("head_dim", defaults.head_size.value_or(width / heads));
  if (head_size == 0 || head_size % 2 || head_size > kMaxHeadSize)
    config.refuse("head_dim", "the size of a head must be even, and at most " + std::to_string(kMaxHeadSize));
  const int64_t context = config.size("max_position_embeddings", defaults.context);
  const AttentionSpec attention{heads, kv_heads, 1 / std::sqrt(static_cast<float>(head_size))};
  std::optional<RopeSpec> rope;
  if (defaults.rope) rope = describe_rope(config, *defaults.rope, head_size, context);

  return {
      .vocabulary = config.size("vocab_size", defaults.vocabulary),
      .width = width,
      .context = context,
      .embedding = "embed_tokens",
      .tied_head = config.flag("tie_word_embeddings", defaults.tied_head),
      .stack = {.layer_prefix = "layers.",
                .final_norm = "norm",
                .norm = {.epsilon = static_cast<float>(config.positive("rms_norm_eps", defaults.epsilon))},
                .attention = {.norm = "input_layernorm",
                              .query = "self_attn.q_proj",
                              .key = "self_attn.k_proj",
                              .value = "self_attn.v_proj",
                              .output = "self_attn.o_proj",
                              .head_size = head_size,
                              .rope = rope,
                              .layers = repeated_layers(config, "num_hidden_layers", attention)},
                .feed_forward = {.norm = "post_attention_layernorm",
                                 .gate = "mlp.gate_proj",
                                 .up = "mlp.up_proj",
                                 .down = "mlp.down_proj",
                                 .width = config.size("intermediate_size"),
                                 .activation = activation_function(config, "hidden_act", "silu")}},
  };
}

DecoderSpec describe_llama(const Config& config) {
  if (config.flag("rope_interleaved", false))
    config.refuse("rope_interleaved", "planish rotates the halves of a Llama head");
  DecoderSpec spec = describe_llama_like(config, {});
  spec.stack.attention.qkv_bias = spec.stack.attention.output_bias = config.flag("attention_bias", false);
  spec.stack.feed_forward.bias = config.flag("mlp_bias", false);
  return spec;
}

DecoderSpec describe_mistral(const Config& config) {
  if (config.has("layer_types")) config.refuse("layer_types", "Mistral has one kind of layer");
  DecoderSpec spec = describe_llama_like(config, {.context = 131072, .kv_heads = 8});
  for (AttentionSpec& layer : spec.stack.attention.layers) layer.window = sliding_window(config);
  return spec;
}

DecoderSpec describe_mixtral(const Config& config) {
  DecoderSpec spec =
      describe_llama_like(config, {.context = 131072, .kv_heads = 8, .epsilon = 1e-5, .rope = RopeRules{.theta = 1e6}});
  StackSpec& stack = spec.stack;
  for (AttentionSpec& layer : stack.attention.layers) layer.window = config.size("sliding_window", 0);
  StackSpec::Mixture& mixture =
      stack.mixture.emplace(describe_mixture(config, config.has("num_experts") ? "num_experts" : "num_local_experts"));
  mixture.router = "block_sparse_moe.gate";
  mixture.expert_prefix = "block_sparse_moe.experts.";
  mixture.expert = {.gate = "w1",
                    .up = "w3",
                    .down = "w2",
                    .width = stack.feed_forward.width,
                    .activation = stack.feed_forward.activation};
  return spec;
}

}  // namespace planish
