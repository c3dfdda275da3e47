#pragma once

#include <optional>

#include "models/modules.h"
#include "models/rope.h"
#include "ops/attention.h"

namespace planish {

/// The layers of any transformer: an encoder of text, images or sound, or a decoder. Modules are named as in the
/// checkpoint, from their layer; an empty name means there is none.
struct StackSpec {
  std::string layer_prefix;
  std::string final_norm;
  /// Otherwise every token sees all others, and of an AttentionSpec only `heads` and `scale` count.
  bool causal = true;
  /// Each `norm` applies to the sum with the residual, as in BERT, and not to the block's input.
  bool norms_follow = false;
  /// Of what a block adds to the residual, unless norms follow.
  float result_scale = 1;
  Modules::Stored stored = Modules::Stored::by_output;
  NormSpec norm;

  struct AttentionModules {
    std::string norm, query, key, value, output;
    std::string joined_qkv;  ///< In place of the three.
    std::string query_norm, key_norm;
    std::string result_norm;  ///< Before the residual is added.
    bool qkv_bias = false;
    bool key_lacks_bias = false;
    bool output_bias = false;
    int64_t head_size = 0;
    std::optional<RopeSpec> rope;
    std::optional<RopeSpec> sliding_rope;  ///< For the layers with a window, if theirs differs.
    std::vector<AttentionSpec> layers;
  } attention;
  /// Over an encoder's result, with the heads and the scale of `attention`.
  std::optional<AttentionModules> cross_attention;

  struct FeedForward {
    std::string norm, gate, up, down;
    std::string joined_gate_up;  ///< In place of the two.
    std::string result_norm;
    bool bias = false;
    int64_t width = 0;
    std::string activation;
  } feed_forward;

  /// In place of `feed_forward`, whose norms it keeps.
  struct Mixture {
    int64_t experts = 0;
    int64_t chosen = 0;
    bool normalizes = true;  ///< The weights of the chosen experts add up to 1.
    std::string router, expert_prefix;
    FeedForward expert;  ///< Named from the expert.
    /// One more expert, which every token takes.
    std::string shared_expert, shared_gate;
    int64_t shared_width = 0;
    std::vector<int64_t> plain_layers;
  };
  std::optional<Mixture> mixture;
};

/// What the layers read besides their input. Each may be absent.
struct StackContext {
  Term positions;  ///< For rotary attention.
  /// Added to the scores [batch, heads, queries, keys] of attention that is not causal.
  Terms score_biases;
  Term distance_bias;  ///< For causal attention.
  Term memory;         ///< For cross attention.
  Terms memory_biases;
};

/// `x` is [batch, length, width].
Term build_stack(Modules& modules, const StackSpec& spec, Term x, const StackContext& context = {});

/// The score bias that hides the keys where a mask [batch, length] is 0.
Term padding_bias(Term mask);

}  // namespace planish
