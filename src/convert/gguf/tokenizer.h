#pragma once

#include "formats/gguf.h"
#include "text/tokenizer.h"

namespace planish {

/// llama.cpp refuses an empty list of merges. Byte-level text has no such pair.
inline constexpr std::string_view kGgufNoMerge = "[PAD] [PAD]";

inline constexpr const char* kGgufSpaceMark = "\xE2\x96\x81";

// The values of tokenizer.ggml.token_type. The second to the fourth are found in a text before it is cut into words.
inline constexpr int32_t kNormalToken = 1;
inline constexpr int32_t kUnknownToken = 2;
inline constexpr int32_t kControlToken = 3;
inline constexpr int32_t kUserToken = 4;
inline constexpr int32_t kUnusedToken = 5;
inline constexpr int32_t kByteToken = 6;

/// Files seldom list these among their end tokens, so llama.cpp knows them by name.
bool ends_a_turn(std::string_view token);
/// Phi-3's special tokens swallow the space after them. The format has no field for that, so general.name tells.
bool names_phi3(std::string_view model);

struct GgufTokenizer {
  /// They give llama.cpp's tokens. `tokenizer_json` is empty for a file without a vocabulary.
  TokenizerFiles files;
  std::vector<int64_t> start_tokens;
  std::vector<int64_t> stop_tokens;
};

/// Throws for a kind of tokenizer that planish lacks.
GgufTokenizer read_gguf_tokenizer(const GgufFile& file);

}  // namespace planish
