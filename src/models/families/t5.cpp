#include <cmath>

#include "models/families.h"

namespace planish {
namespace {

// T5 has no positions to run out of, but its encoder's bias grows with the square of the length.
constexpr int64_t kT5Context = 8192;

/// Near distances have a bucket each, and further ones share buckets that widen geometrically.
struct DistanceBuckets {
  int64_t count;
  int64_t farthest;

  // In f32, as the reference does, since some distances fall exactly on a bucket's edge.
  int64_t of(int64_t distance) const {
    const int64_t exact = count / 2;
    if (distance < exact) return distance;
    const float share = std::log(static_cast<float>(distance) / static_cast<float>(exact)) /
                        static_cast<float>(std::log(static_cast<double>(farthest) / static_cast<double>(exact)));
    return std::min(count - 1, exact + static_cast<int64_t>(share * static_cast<float>(count - exact)));
  }
};

struct T5Spec {
  StackSpec encoder;
  DecoderSpec decoder;
  DistanceBuckets buckets;
};

// [heads, columns], with the learned bias of the bucket that each column has.
Term bias_by_column(Modules& modules, const StackSpec& stack, int64_t bucket_count, const Index& buckets) {
  const int64_t heads = stack.attention.layers[0].heads;
  const std::string name = stack.layer_prefix + "0.layer.0.SelfAttention.relative_attention_bias.weight";
  return modules.derived(name, {bucket_count, heads}, [&](const Tensor& learned) {
    Tensor table(DType::f32, {heads, std::ssize(buckets)});
    float* next = table.values<float>().data();
    for (int64_t head = 0; head < heads; ++head)
      for (const int64_t bucket : buckets) *next++ = learned.values<float>()[bucket * heads + head];
    return table;
  });
}

// Half of the buckets are for the keys after the query.
Term encoder_bias(Modules& modules, const T5Spec& spec, Term tokens) {
  const DistanceBuckets one_side{spec.buckets.count / 2, spec.buckets.farthest};
  const int64_t reach = one_side.farthest;
  Index buckets;
  for (int64_t offset = -reach; offset <= reach; ++offset)
    buckets.push_back(one_side.of(std::abs(offset)) + (offset > 0 ? one_side.count : 0));
  const Dim length = tokens.shape()[1];
  const Term places = tokens.size(1).reshape({}).count_up().reshape({length});
  const Term columns = places + tokens.integer(reach) - places.reshape({length, 1});
  return bias_by_column(modules, spec.encoder, spec.buckets.count, buckets)
      .take(1, columns.call("Max", tokens.integer(0)).call("Min", tokens.integer(2 * reach)));
}

Graph build_t5(const T5Spec& spec, Checkpoint& checkpoint) {
  for (const std::string copy : {"encoder.embed_tokens.", "decoder.embed_tokens."})
    checkpoint.has("shared.weight") ? checkpoint.discard(copy) : checkpoint.rename(copy, "shared.");
  checkpoint.discard("decoder.block.0.layer.1.EncDecAttention.relative_attention_bias.");  // saved, but never used

  Graph graph;
  Modules modules(graph, checkpoint);
  const Term tokens = modules.input("input_ids", {DType::i64, {Dim::symbol("batch"), Dim::symbol("length")}});
  const Term padding = padding_bias(modules.input("attention_mask", tokens.value->type));
  const Tables tables = tables_of(modules, spec.decoder);
  const Term memory = build_stack(modules, spec.encoder, tables.first.take(0, tokens),
                                  {.score_biases = {encoder_bias(modules, spec, tokens), padding}});
  Index buckets;
  for (int64_t distance = 0; distance <= spec.buckets.farthest; ++distance)
    buckets.push_back(spec.buckets.of(distance));
  const Term bias = bias_by_column(modules, spec.decoder.stack, spec.buckets.count, buckets);
  add_decoder_on(modules, spec.decoder, tables, {.distance_bias = bias, .memory = memory, .memory_biases = {padding}});
  return graph;
}

StackSpec::AttentionModules t5_attention(const Config& config, const std::string& block, const std::string& kind) {
  return {.norm = block + "layer_norm",
          .query = block + kind + ".q",
          .key = block + kind + ".k",
          .value = block + kind + ".v",
          .output = block + kind + ".o",
          .head_size = config.size("d_kv", 64)};
}

StackSpec::FeedForward t5_feed_forward(const Config& config, const std::string& block) {
  const std::string kind = config.text("feed_forward_proj", "relu");
  const bool is_gated = config.flag("is_gated_act", kind.starts_with("gated-"));
  const std::string function = kind == "gated-gelu" ? "gelu_new" : kind.substr(kind.starts_with("gated-") ? 6 : 0);
  const std::string dense = block + "DenseReluDense.";
  return {.norm = block + "layer_norm",
          .gate = is_gated ? dense + "wi_0" : "",
          .up = dense + (is_gated ? "wi_1" : "wi"),
          .down = dense + "wo",
          .width = config.size("d_ff"),
          .activation = activation_function(config, "dense_act_fn", function)};
}

StackSpec t5_stack(const Config& config, bool is_decoder) {
  const std::string side = is_decoder ? "decoder." : "encoder.";
  StackSpec stack{.layer_prefix = side + "block.",
                  .final_norm = side + "final_layer_norm",
                  .causal = is_decoder,
                  .norm = {.epsilon = static_cast<float>(config.positive("layer_norm_epsilon", 1e-6))},
                  .attention = t5_attention(config, "layer.0.", "SelfAttention"),
                  .feed_forward = t5_feed_forward(config, is_decoder ? "layer.2." : "layer.1.")};
  const int64_t heads = config.size("num_heads");
  const bool has_own_count = is_decoder && config.has("num_decoder_layers");
  stack.attention.layers = repeated_layers(config, has_own_count ? "num_decoder_layers" : "num_layers", {heads, heads});
  if (is_decoder) stack.cross_attention = t5_attention(config, "layer.1.", "EncDecAttention");
  return stack;
}

}  // namespace

Blueprint describe_t5(const Config& config, const std::string& task) {
  require_task(config, task, "text2text-generation");
  const DistanceBuckets buckets{config.size("relative_attention_num_buckets", 32, 4),
                                config.size("relative_attention_max_distance", 128)};
  if (buckets.farthest <= buckets.count / 2 || buckets.farthest > kT5Context)
    config.refuse("relative_attention_max_distance",
                  fmt::format("it must be above half the number of buckets, and at most {}", kT5Context));
  const int64_t width = config.size("d_model");
  const bool tied = config.flag("tie_word_embeddings", true);
  const bool scales = config.flag("scale_decoder_outputs", tied);
  const T5Spec spec{t5_stack(config, false),
                    {.vocabulary = config.size("vocab_size"),
                     .width = width,
                     .embedding = "shared",
                     .tied_head = tied,
                     .stack = t5_stack(config, true),
                     .head_input_scale = scales ? 1 / std::sqrt(static_cast<float>(width)) : 1},
                    buckets};
  return {.context = kT5Context,
          .build = [spec](Checkpoint& checkpoint) { return build_t5(spec, checkpoint); },
          .decoder_start = config.size("decoder_start_token_id", config.size("pad_token_id", 0, 0), 0)};
}

}  // namespace planish
