#pragma once

#include "formats/gguf.h"
#include "text/tokenizer.h"

namespace planish {

struct GgufTokenizer {
  /// They give llama.cpp's tokens. `tokenizer_json` is empty for a file without a vocabulary.
  TokenizerFiles files;
  std::vector<int64_t> start_tokens;
  std::vector<int64_t> stop_tokens;
};

/// Throws for a kind of tokenizer that planish lacks.
GgufTokenizer read_gguf_tokenizer(const GgufFile& file);

}  // namespace planish
