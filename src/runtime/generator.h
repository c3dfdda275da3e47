#pragma once

#include "planish/generation.h"
#include "runtime/speculation.h"

namespace planish {

/// Generates text for one prompt after another. What a prompt shares with the last text is not computed again.
class Generator {
 public:
  /// Lowers the logits of tokens that may not follow those generated so far. It alone then decides which may.
  using Constraint = std::function<void(std::span<const TokenId> generated, std::span<float> logits)>;

  /// It stops at `stop_tokens` and at the tokenizer's end of text. `boundary` is the model's length_boundary().
  /// `row_cost` is as for Speculation.
  Generator(std::unique_ptr<Decoder> decoder, Tokenizer tokenizer, int64_t context, std::vector<int64_t> stop_tokens,
            int64_t boundary, double row_cost);

  int64_t context() const { return context_; }
  Decoder& decoder() { return *decoder_; }
  /// Starts afresh, on other results of an encoder. `source` is the text that it read, if any.
  void attend_to(Views encoded, std::span<const TokenId> source = {});
  /// It must outlast the calls of generate(). Null for none.
  void use_draft(DraftModel* draft) { draft_ = draft; }
  /// `is_reply` says that the text starts afresh, rather than continuing the prompt's.
  Generation generate(std::vector<TokenId> prompt, bool is_reply, const GenerateOptions& options,
                      const Constraint& constrain = {});

 private:
  Logits read_prompt(Generation& generation, Decoder::Delivery delivery);
  /// How many tokens may be checked along with the next one.
  int64_t room_for_proposals() const;
  /// With logits for each of them.
  Logits read_next(std::span<const TokenId> tokens, Decoder::Delivery delivery);

  std::unique_ptr<Decoder> decoder_;
  Tokenizer tokenizer_;
  int64_t context_;
  int64_t boundary_;
  double row_cost_;
  DraftModel* draft_ = nullptr;
  std::vector<TokenId> source_;
  std::vector<int64_t> stop_tokens_;
  std::vector<TokenId> padding_;
  Sequence sequence_;
};

}  // namespace planish
