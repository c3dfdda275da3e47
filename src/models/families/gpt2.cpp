#include <cmath>

#include "models/families.h"

namespace planish {

DecoderSpec describe_gpt2(const Config& config) {
  if (config.flag("add_cross_attention", false))
    config.refuse("add_cross_attention", "planish runs GPT-2 without an encoder");
  // transformers accepts the common names too, and lets them win.
  const auto key = [&](const char* common, const char* own) { return config.has(common) ? common : own; };
  const int64_t width = config.size(key("hidden_size", "n_embd"));
  const int64_t heads = config.size(key("num_attention_heads", "n_head"));
  if (width % heads) config.refuse(key("num_attention_heads", "n_head"), "it must divide the width");

  DecoderSpec spec{
      .vocabulary = config.size("vocab_size"),
      .width = width,
      .context = config.size(key("max_position_embeddings", "n_positions"), 1024),
      .embedding = "wte",
      .position_embedding = "wpe",
      .tied_head = config.flag("tie_word_embeddings", true),
      .stack = {.layer_prefix = "h.",
                .final_norm = "ln_f",
                .stored = Modules::Stored::by_input,
                .norm = {.centres = true, .epsilon = static_cast<float>(config.positive("layer_norm_epsilon", 1e-5))},
                .attention = {.norm = "ln_1",
                              .output = "attn.c_proj",
                              .joined_qkv = "attn.c_attn",
                              .qkv_bias = true,
                              .output_bias = true,
                              .head_size = width / heads},
                .feed_forward = {.norm = "ln_2",
                                 .up = "mlp.c_fc",
                                 .down = "mlp.c_proj",
                                 .bias = true,
                                 .width = config.size("n_inner", 4 * width),
                                 .activation = activation_function(config, "activation_function", "gelu_new")}},
  };
  const auto head_size = static_cast<float>(spec.stack.attention.head_size);
  const float scale = config.flag("scale_attn_weights", true) ? 1 / std::sqrt(head_size) : 1;
  spec.stack.attention.layers = repeated_layers(config, key("num_hidden_layers", "n_layer"), {heads, heads, scale});
  if (config.flag("scale_attn_by_inverse_layer_idx", false))
    for (float depth = 0; AttentionSpec & layer : spec.stack.attention.layers) layer.scale /= ++depth;
  return spec;
}

}  // namespace planish
