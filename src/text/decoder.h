#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "text/spec.h"

namespace planish {

/// How much a decoding step may hold back for tokens that are yet to come.
enum class Hold {
  uncertain,   ///< Whatever they could change.
  incomplete,  ///< Only half a character: what came before has been shown already.
  nothing,     ///< There are no more.
};

/// Rewrites the next few tokens in place, and remembers what it holds back. A copy has its own memory.
using DecodingStep = std::function<void(std::vector<std::string>& tokens, Hold hold)>;

/// The byte that a token such as <0x0A> stands for.
std::optional<char> fallback_byte(std::string_view token);

/// The "decoder" of a tokenizer.json. It works a token at a time, so whole and streamed texts cannot differ.
/// Each text needs a fresh copy. All text in and out is valid UTF-8.
class TextDecoder {
 public:
  explicit TextDecoder(const Spec& spec);

  std::string push(std::string_view token);
  std::string release(Hold hold);

 private:
  std::vector<DecodingStep> steps_;
  std::vector<std::string> tokens_;
};

}  // namespace planish
