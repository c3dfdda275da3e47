#include "models/families.h"

namespace planish {

DecoderSpec describe_granite(const Config& config) {
  DecoderSpec spec = describe_llama(config);
  const auto factor = [&](const char* key) { return static_cast<float>(config.positive(key, 1)); };
  spec.embedding_scale = factor("embedding_multiplier");
  spec.head_input_scale = 1 / factor("logits_scaling");
  spec.stack.result_scale = factor("residual_multiplier");
  for (AttentionSpec& layer : spec.stack.attention.layers) layer.scale = factor("attention_multiplier");
  return spec;
}

}  // namespace planish
