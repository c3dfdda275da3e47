#include "models/families.h"

namespace planish {

DecoderSpec describe_phi3(const Config& config) {
  DecoderSpec spec = describe_llama_like(config, {.context = 4096, .epsilon = 1e-5, .rope = RopeRules{.is_phi = true}});
  spec.stack.attention.joined_qkv = "self_attn.qkv_proj";
  spec.stack.feed_forward.joined_gate_up = "mlp.gate_up_proj";
  for (AttentionSpec& layer : spec.stack.attention.layers) layer.window = config.size("sliding_window", 0);
  return spec;
}

}  // namespace planish
