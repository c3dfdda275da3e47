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
};

/// The graph from `input_ids` [batch, length] to `logits`.
Graph build_decoder(const DecoderSpec& spec, Checkpoint& checkpoint);

}  // namespace planish
