#include <cmath>

#include "models/families.h"
#include "ops/convolution.h"
#include "ops/layers.h"

namespace planish {
namespace {

struct WhisperSpec {
  int64_t mel_bins;
  int64_t places;  // of the encoder, each for two frames
  StackSpec encoder;
  DecoderSpec decoder;
};

Graph build_whisper(const WhisperSpec& spec, Checkpoint& checkpoint) {
  Graph graph;
  Modules modules(graph, checkpoint);
  const int64_t width = spec.decoder.width;
  Term x = modules.input("input_features", {DType::f32, {Dim::symbol("batch"), spec.mel_bins, 2 * spec.places}});
  for (const int64_t stride : {1, 2}) {
    const std::string module = fmt::format("encoder.conv{}", stride);
    const Term filter = modules.derived(module + ".weight", {width, *x.shape()[1].known(), 3}, std::identity{});
    x = x.apply(Conv{{{3}, {stride}, {1}, {1, 1}}}, filter, modules.parameter(module + ".bias", {width}))
            .apply(Activation{"gelu"});
  }
  x = x.transpose({0, 2, 1}) + modules.parameter("encoder.embed_positions.weight", {spec.places, width});
  const Term memory = build_stack(modules, spec.encoder, x);
  add_decoder_on(modules, spec.decoder, tables_of(modules, spec.decoder), {.memory = memory});
  return graph;
}

StackSpec whisper_stack(const Config& config, const std::string& side) {
  const int64_t heads = config.size(side + "_attention_heads");
  const int64_t head_size = config.size("d_model") / heads;
  if (config.size("d_model") % heads) config.refuse(side + "_attention_heads", "it must divide d_model");
  const auto attention = [&](const std::string& module) -> StackSpec::AttentionModules {
    return {.norm = module + "_layer_norm",
            .query = module + ".q_proj",
            .key = module + ".k_proj",
            .value = module + ".v_proj",
            .output = module + ".out_proj",
            .qkv_bias = true,
            .key_lacks_bias = true,
            .output_bias = true,
            .head_size = head_size};
  };
  StackSpec stack{.layer_prefix = side + ".layers.",
                  .final_norm = side + ".layer_norm",
                  .causal = side == "decoder",
                  .norm = {.centres = true, .epsilon = 1e-5F},
                  .attention = attention("self_attn"),
                  .feed_forward = {.norm = "final_layer_norm",
                                   .up = "fc1",
                                   .down = "fc2",
                                   .bias = true,
                                   .width = config.size(side + "_ffn_dim"),
                                   .activation = activation_function(config, "activation_function", "gelu")}};
  stack.attention.layers =
      repeated_layers(config, side + "_layers", {heads, heads, 1 / std::sqrt(static_cast<float>(head_size))});
  if (stack.causal) stack.cross_attention = attention("encoder_attn");
  return stack;
}

}  // namespace

Blueprint describe_whisper(const Config& config, const std::string& task) {
  require_task(config, task, "automatic-speech-recognition");
  if (config.flag("scale_embedding", false)) config.refuse("scale_embedding", "Whisper does not scale its embeddings");
  const WhisperSpec spec{config.size("num_mel_bins", 80),
                         config.size("max_source_positions", 1500),
                         whisper_stack(config, "encoder"),
                         {.vocabulary = config.size("vocab_size"),
                          .width = config.size("d_model"),
                          .context = config.size("max_target_positions", 448),
                          .embedding = "decoder.embed_tokens",
                          .position_embedding = "decoder.embed_positions",
                          .head = "proj_out",
                          .tied_head = config.flag("tie_word_embeddings", true),
                          .stack = whisper_stack(config, "decoder")}};
  return {.context = spec.decoder.context,
          .build = [spec](Checkpoint& checkpoint) { return build_whisper(spec, checkpoint); },
          .decoder_start = config.size("decoder_start_token_id", 50257, 0)};
}

}  // namespace planish
