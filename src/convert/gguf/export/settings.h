#pragma once

#include "convert/described_decoder.h"
#include "formats/gguf_writer.h"

namespace planish {

/// How GGUF describes a decoder.
struct GgufSettings {
  GgufMetadata keys;
  /// Tensors that scale the rotary frequencies.
  std::map<std::string, Constant> rope_divisors;
};

/// Throws for whatever llama.cpp would compute otherwise than the graph.
GgufSettings gguf_settings(const DescribedDecoder& model, const std::string& architecture, const Bundle& source);

}  // namespace planish
