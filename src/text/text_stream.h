#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "text/tokenizer.h"

namespace planish {

/// Turns tokens into text as they are generated, in linear time overall. Special tokens are skipped.
class TextStream {
 public:
  /// `context` is the prompt, so that a leading space comes out right; it is empty for a chat reply.
  /// The text ends before the first stop string.
  TextStream(const Tokenizer& tokenizer, std::span<const TokenId> context, std::vector<std::string> stop_strings = {});
  TextStream(TextStream&&) noexcept;
  TextStream& operator=(TextStream&&) noexcept;
  ~TextStream();

  /// The text that is now certain: always valid UTF-8, and often empty.
  std::string push(TokenId id);
  /// What was still held back.
  std::string finish();
  /// Whether a stop string has appeared. From then on nothing more is returned.
  bool stopped() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace planish
