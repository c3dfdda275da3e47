#pragma once

#include "models/stack.h"

namespace planish {

/// From tokens to the logits of the next ones.
struct DecoderSpec {
  int64_t vocabulary = 0;
  int64_t width = 0;
  int64_t context = 0;
  std::string embedding;
  std::string position_embedding;
  std::string head = "lm_head";
  bool tied_head = false;
  StackSpec stack;
  float embedding_scale = 1;
  float head_input_scale = 1;
  /// Unless it is 0, a logit x becomes cap * tanh(x / cap).
  float logit_cap = 0;
  /// For a checkpoint that holds more than the decoder.
  void (*find_text_weights)(Checkpoint&) = nullptr;
};

/// A module's whole name in transformers.
inline std::string checkpoint_name(const DecoderSpec& spec, const std::string& module) {
  return (module == spec.head ? "" : spec.position_embedding.empty() ? "model." : "transformer.") + module;
}

/// An embedding and a head, which may be one table.
using Tables = std::pair<Term, Term>;
Tables tables_of(Modules& modules, const DecoderSpec& spec);

/// Completes an encoder-decoder, whose encoder gave `context.memory`, with `decoder_input_ids` and the outputs.
void add_decoder_on(Modules& modules, const DecoderSpec& spec, const Tables& tables, const StackContext& context);

/// The graph from `input_ids` [batch, length] to `logits`.
Graph build_decoder(const DecoderSpec& spec, Checkpoint& checkpoint);

}  // namespace planish
