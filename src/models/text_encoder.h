#pragma once

#include "models/encoder_families.h"
#include "models/stack.h"

namespace planish {

/// BERT and its relatives. Modules are named as in the checkpoint; an empty name means there is none.
struct TextEncoderSpec {
  /// Of the encoder's weights in a checkpoint that has a head.
  std::string prefix;
  int64_t width = 0;
  int64_t vocabulary = 0;
  int64_t positions = 0;
  int64_t token_types = 0;
  /// If there is one, positions count the other tokens, from this id plus one.
  std::optional<int64_t> padding_id;
  StackSpec stack;

  std::string pooler;
  /// A text's class comes from its first token, through `hidden` and then `output`.
  struct Classifier {
    std::string hidden, output;
    bool uses_relu = false;  ///< Rather than tanh.
  } classifier;
  struct MaskFiller {
    std::string dense, activation, norm, decoder, bias;
  } filler;
  bool ties_embeddings = true;
};

Blueprint describe_text_encoder(const TextEncoderSpec& spec, const Config& config, const std::string& task);

}  // namespace planish
