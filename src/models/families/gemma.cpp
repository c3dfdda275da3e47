#include <cmath>

#include "models/families.h"

namespace planish {
namespace {

// transformers reads an absent cap as the family's default, and a null one as none.
float cap_of(const Config& config, const std::string& key, float fallback) {
  return config.has(key) ? static_cast<float>(config.positive(key)) : config.mentions(key) ? 0 : fallback;
}

// Every `period`th layer sees all the tokens before it, and the others a window.
DecoderSpec describe_gemma(const Config& config, LlamaDefaults defaults, int64_t period) {
  if (config.flag("use_bidirectional_attention", false))
    config.refuse("use_bidirectional_attention", "planish runs this family with causal attention only");
  defaults.heads = 8;
  defaults.kv_heads = 4;
  defaults.head_size = 256;
  defaults.tied_head = true;
  DecoderSpec spec = describe_llama_like(config, defaults);
  spec.embedding_scale = std::sqrt(static_cast<float>(spec.width));
  StackSpec& stack = spec.stack;
  stack.norm.gain_offset = 1;
  stack.attention.result_norm = "post_attention_layernorm";
  stack.attention.qkv_bias = stack.attention.output_bias = config.flag("attention_bias", false);
  stack.feed_forward.norm = "pre_feedforward_layernorm";
  stack.feed_forward.result_norm = "post_feedforward_layernorm";
  stack.feed_forward.activation = activation_function(config, "hidden_activation", "gelu_pytorch_tanh");
  for (AttentionSpec& layer : stack.attention.layers)
    layer.scale = static_cast<float>(1 / std::sqrt(config.positive("query_pre_attn_scalar", 256)));
  if (sliding_window(config) == 0) config.refuse("sliding_window", "Gemma's sliding layers need a window");
  set_windows(config, sliding_window(config), [&](int64_t layer) { return (layer + 1) % period != 0; }, spec);
  return spec;
}

}  // namespace

DecoderSpec describe_gemma2(const Config& config) {
  DecoderSpec spec = describe_gemma(config, {.context = 8192, .vocabulary = 256000}, 2);
  spec.logit_cap = cap_of(config, "final_logit_softcapping", 30);
  for (AttentionSpec& layer : spec.stack.attention.layers)
    layer.score_cap = cap_of(config, "attn_logit_softcapping", 50);
  return spec;
}

DecoderSpec describe_gemma3_text(const Config& config) {
  const int64_t period = config.size("sliding_window_pattern", 6);
  DecoderSpec spec = describe_gemma(config, {.context = 131072, .vocabulary = 262208, .rope = std::nullopt}, period);
  if (config.has("attn_logit_softcapping")) config.refuse("attn_logit_softcapping", "Gemma 3 caps no scores");
  spec.logit_cap = cap_of(config, "final_logit_softcapping", 0);
  StackSpec::AttentionModules& attention = spec.stack.attention;
  attention.query_norm = "self_attn.q_norm";
  attention.key_norm = "self_attn.k_norm";

  const Config by_type = config.section("rope_parameters");
  const Config older = config.section("rope_scaling");
  if (!by_type.empty() && (!older.empty() || !by_type.has("full_attention")))
    config.refuse("rope_parameters", "it must have a section for each layer type, and no rope_scaling beside it");
  attention.rope = rope_from(config, by_type.empty() ? older : by_type.section("full_attention"),
                             {.theta = config.positive("rope_theta", 1e6)}, attention.head_size, spec.context);
  attention.sliding_rope =
      rope_from(config, by_type.section("sliding_attention"), {.theta = config.positive("rope_local_base_freq", 1e4)},
                attention.head_size, spec.context);
  return spec;
}

DecoderSpec describe_gemma3(const Config& config) {
  DecoderSpec spec = describe_gemma3_text(config.section("text_config"));
  spec.logit_cap = 0;  // transformers caps the logits of the text-only class alone
  spec.tied_head = config.flag("tie_word_embeddings", true);
  spec.find_text_weights = [](Checkpoint& checkpoint) {
    for (const char* prefix : {"language_model.model.", "language_model."}) checkpoint.rename(prefix, "");
    for (const char* prefix : {"vision_tower.", "multi_modal_projector."}) checkpoint.discard(prefix);
  };
  return spec;
}

}  // namespace planish
