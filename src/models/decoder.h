#pragma once

#include <optional>

#include "ir/graph.h"
#include "models/checkpoint.h"
#include "models/rope.h"
#include "ops/attention.h"

namespace planish {

/// A pre-norm transformer decoder. Modules are named as in the checkpoint; an empty name means there is none.
struct DecoderSpec {
  int64_t vocabulary = 0;
  int64_t width = 0;
  int64_t context = 0;
  std::string embedding;
  std::string position_embedding;
  std::string layer_prefix;
  std::string final_norm;
  bool tied_head = false;
  /// Weights inside the layers are stored as [inputs, outputs].
  bool transposed_weights = false;

  struct Norm {
    bool centres = false;  ///< LayerNorm with a bias, rather than RmsNorm.
    float epsilon = 0;
  } norm;

  struct SelfAttention {
    std::string norm, query, key, value, output;
    std::string joined_qkv;  ///< In place of the three.
    std::string query_norm, key_norm;
    bool qkv_bias = false;
    bool output_bias = false;
    int64_t head_size = 0;
    std::optional<RopeSpec> rope;
    std::vector<AttentionSpec> layers;
  } attention;

  struct FeedForward {
    std::string norm, gate, up, down;
    bool bias = false;
    int64_t width = 0;
    std::string activation;
  } feed_forward;
};

/// The graph from `input_ids` [batch, length] to `logits`.
Graph build_decoder(const DecoderSpec& spec, Checkpoint& checkpoint);

}  // namespace planish
