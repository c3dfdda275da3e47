#pragma once

#include "planish/generation.h"
#include "runtime/decoder.h"

namespace planish {

/// Generates text for one prompt after another. What a prompt shares with the last text is not computed again.
class Generator {
 public:
  /// It stops at `stop_tokens` and at the tokenizer's end of text.
  Generator(std::shared_ptr<const Program> paged, ThreadPool& threads, Tokenizer tokenizer, int64_t context,
            std::vector<int64_t> stop_tokens);

  Decoder& decoder() { return decoder_; }
  /// `is_reply` says that the text starts afresh, rather than continuing the prompt's.
  Generation generate(std::vector<TokenId> prompt, bool is_reply, const GenerateOptions& options);

 private:
  Logits read_prompt(Generation& generation);

  Decoder decoder_;
  Tokenizer tokenizer_;
  int64_t context_;
  std::vector<int64_t> stop_tokens_;
  std::vector<TokenId> padding_;  // rows of the model that stand for no token
  Sequence sequence_;
};

}  // namespace planish
