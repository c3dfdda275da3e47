#include "models/text_encoder.h"
#include "ops/convolution.h"
#include "ops/layers.h"

namespace planish {
namespace {

struct VitSpec {
  int64_t width, channels;
  Index image, patch;
  StackSpec stack;
  int64_t pooled_width;
  HeadFacts head;
  bool has_own_head;
};

Index height_and_width_under(const Config& config, const std::string& key, int64_t fallback) {
  constexpr int64_t kLongest = 16'384;
  Index sides = config.has(key) ? config.integers(key) : Index{fallback};
  if (sides.size() == 1) sides.push_back(sides[0]);
  if (sides.size() != 2 || std::ranges::min(sides) < 1 || std::ranges::max(sides) > kLongest)
    config.refuse(key, fmt::format("it must be one or two numbers from 1 to {}. Correct the file", kLongest));
  return sides;
}

// transformers 5 has other names in memory than in the files that it saves, and users save those too.
StackSpec with_vit_names(StackSpec stack, bool as_in_memory) {
  stack.layer_prefix = as_in_memory ? "layers." : "encoder.layer.";
  stack.final_norm = "layernorm";
  stack.attention.norm = "layernorm_before";
  stack.attention.query = as_in_memory ? "attention.q_proj" : "attention.attention.query";
  stack.attention.key = as_in_memory ? "attention.k_proj" : "attention.attention.key";
  stack.attention.value = as_in_memory ? "attention.v_proj" : "attention.attention.value";
  stack.attention.output = as_in_memory ? "attention.o_proj" : "attention.output.dense";
  stack.feed_forward.norm = "layernorm_after";
  stack.feed_forward.up = as_in_memory ? "mlp.fc1" : "intermediate.dense";
  stack.feed_forward.down = as_in_memory ? "mlp.fc2" : "output.dense";
  return stack;
}

Term embed_patches(Modules& modules, const VitSpec& spec) {
  const auto in_f32 = [&](const std::string& name, const Index& shape) {
    return modules.derived("embeddings." + name, shape, std::identity());
  };
  const Dim batch = Dim::symbol("batch");
  const Term pixels = modules.input("pixel_values", {DType::f32, {batch, spec.channels, spec.image[0], spec.image[1]}});
  const Term maps = pixels.apply(
      Conv{{spec.patch, spec.patch, {1, 1}, {0, 0, 0, 0}}},
      in_f32("patch_embeddings.projection.weight", {spec.width, spec.channels, spec.patch[0], spec.patch[1]}),
      in_f32("patch_embeddings.projection.bias", {spec.width}));
  const int64_t count = (spec.image[0] / spec.patch[0]) * (spec.image[1] / spec.patch[1]);
  const Term patches =
      named(maps, "embeddings.patch_embeddings.projection").reshape({batch, spec.width, count}).transpose({0, 2, 1});
  const Term first = in_f32("cls_token", {1, 1, spec.width}).expand(pixels.list({pixels.size(0), 1, spec.width}));
  return concat({first, patches}, 1) + in_f32("position_embeddings", {1, count + 1, spec.width});
}

Graph build_vit(const VitSpec& spec, Checkpoint& checkpoint) {
  Graph graph;
  Modules modules(graph, checkpoint);
  checkpoint.rename("vit.", "");
  const StackSpec stack = with_vit_names(spec.stack, checkpoint.has("layers.0.mlp.fc1.weight"));
  const Term states = build_stack(modules, stack, embed_patches(modules, spec));
  if (spec.head.task == kImageClassification) {
    HeadLayers layers(modules, !spec.has_own_head && !checkpoint.is_shapes_only());
    modules.output("logits", layers.linear(first_token(states), "classifier", std::ssize(spec.head.labels)));
  } else {
    modules.output("last_hidden_state", states);
    if (checkpoint.has("pooler.dense.weight"))
      modules.output("pooler_output",
                     modules.linear(first_token(states), "pooler.dense", spec.pooled_width, true).call("Tanh"));
  }
  for (const char* other : {"pooler.", "classifier.", "embeddings.mask_token"}) checkpoint.discard(other);
  return graph;
}

}  // namespace

Blueprint describe_vit(const Config& config, const std::string& task) {
  const int64_t width = config.size("hidden_size", 768);
  VitSpec spec{.width = width,
               .channels = config.size("num_channels", 3),
               .image = height_and_width_under(config, "image_size", 224),
               .patch = height_and_width_under(config, "patch_size", 16),
               .stack = describe_encoder_stack(config),
               .pooled_width = config.size("pooler_output_size", width),
               .head = choose_head(config, task, {kImageFeatures, kImageClassification}),
               .has_own_head = !task_of_class(config).empty()};
  spec.stack.attention.qkv_bias = config.flag("qkv_bias", true);
  if (spec.patch[0] > spec.image[0] || spec.patch[1] > spec.image[1])
    config.refuse("patch_size", "it must fit in image_size. Correct the file");
  if (config.size("head_dim", spec.stack.attention.head_size) != spec.stack.attention.head_size)
    config.refuse("head_dim", "planish supports only hidden_size over the number of heads in this family");
  if (config.text("pooler_act", "tanh") != "tanh") config.refuse("pooler_act", "planish supports only tanh");
  return {.build = [spec](Checkpoint& checkpoint) { return build_vit(spec, checkpoint); }, .head = spec.head};
}

}  // namespace planish
