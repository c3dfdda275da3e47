#pragma once

#include "convert/described_decoder.h"
#include "formats/gguf_writer.h"

namespace planish {

struct GgufVocabulary {
  GgufMetadata keys;
  /// For general.name, which also selects rules of the tokenizer.
  std::string model_name;
  /// Nothing for a model without one.
  std::optional<Tokenizer> tokenizer;
  /// The text of the token that starts every text, or empty.
  std::string added_start;
  /// The texts of the special tokens that end an answer.
  std::vector<std::string> stops;
};

/// Throws for a tokenizer that llama.cpp lacks.
GgufVocabulary gguf_vocabulary(const DescribedDecoder& model, const Bundle& source);

}  // namespace planish
