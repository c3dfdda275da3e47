#pragma once

#include <array>
#include <span>

#include "grammar/grammar.h"
#include "text/tokenizer.h"

namespace planish {

/// The bytes of all tokens but the special ones, in order, so that those with one start are ruled out together.
struct SortedTokens {
  struct Entry {
    std::string bytes;
    TokenId id;
    size_t shared = 0;  ///< With the one before.
  };

  /// `ending` are the tokens that end a text.
  SortedTokens(const Tokenizer& tokenizer, int64_t vocabulary, std::vector<TokenId> ending);

  std::vector<Entry> entries;
  std::vector<TokenId> ending;
};

/// Follows a text as it is generated, and says which tokens keep it in a Language.
class TokenFilter {
 public:
  /// `tokens` must outlast it.
  TokenFilter(Grammar grammar, Grammar::Language language, const SortedTokens& tokens)
      : grammar_(std::move(grammar)), rest_(language), tokens_(&tokens) {}

  /// Gives every other token the lowest finite score. Throws if none is left. `spared` keep theirs, unless they end a
  /// text.
  void restrict(std::span<float> scores, std::span<const TokenId> spared = {});
  void follow(std::string_view bytes) { rest_ = grammar_.after(rest_, bytes); }
  /// Whether nothing more can follow.
  bool is_complete() const { return rest_ == Grammar::kEmptyText; }

 private:
  using Transitions = std::array<Grammar::Language, 256>;

  Transitions& transitions_of(Grammar::Language state);
  std::vector<bool> allowed_tokens(size_t vocabulary);

  Grammar grammar_;
  Grammar::Language rest_;
  const SortedTokens* tokens_;
  std::unordered_map<Grammar::Language, Transitions> transitions_;
  std::unordered_map<Grammar::Language, std::vector<bool>> allowed_;
};

}  // namespace planish
