#pragma once

#include "planish/generation.h"
#include "runtime/decoder.h"

namespace planish {

/// Generates text for one prompt after another. What a prompt shares with the last text is not computed again.
class Generator {
 public:
  /// Lowers the logits of tokens that may not follow those generated so far. It alone then decides which may.
  using Constraint = std::function<void(std::span<const TokenId> generated, std::span<float> logits)>;

  /// It stops at `stop_tokens` and at the tokenizer's end of text. `boundary` is the model's length_boundary().
  Generator(std::shared_ptr<const Program> paged, ThreadPool& threads, Tokenizer tokenizer, int64_t context,
            std::vector<int64_t> stop_tokens, int64_t boundary);

  int64_t context() const { return context_; }
  Decoder& decoder() { return decoder_; }
  /// Starts afresh, on other results of an encoder.
  void attend_to(Views encoded);
  /// `is_reply` says that the text starts afresh, rather than continuing the prompt's.
  Generation generate(std::vector<TokenId> prompt, bool is_reply, const GenerateOptions& options,
                      const Constraint& constrain = {});

 private:
  Logits read_prompt(Generation& generation);
  Logits read_next(TokenId token);

  Decoder decoder_;
  Tokenizer tokenizer_;
  int64_t context_;
  int64_t boundary_;
  std::vector<int64_t> stop_tokens_;
  std::vector<TokenId> padding_;  // rows of the model that stand for no token
  Sequence sequence_;
};

}  // namespace planish
