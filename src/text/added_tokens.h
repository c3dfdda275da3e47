#pragma once

#include <array>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "text/normalizer.h"
#include "text/piece.h"
#include "text/spec.h"
#include "text/vocabulary.h"

namespace planish {

/// A token that is found in the text before the model sees it.
struct AddedToken {
  static constexpr size_t kMaxBytes = 4096;

  /// Reads an object of flags, or a bare string. `special` is the default.
  static AddedToken from(const Spec& spec, bool special);

  std::string content;
  bool special = false;
  bool normalized = false;  ///< Looked for after normalization, in its own normalized form.
  bool single_word = false;
  bool lstrip = false;
  bool rstrip = false;
};

class AddedTokens {
 public:
  struct Entry {
    AddedToken token;
    TokenId id;
    std::string text;  ///< What it matches and decodes to.
  };

  /// As in the reference, a token keeps the model's id or takes the next free one, whatever id its file claims.
  /// A later token with the same content changes the flags.
  AddedTokens(const std::vector<AddedToken>& tokens, const Vocabulary& model, const Normalizer& normalizer);

  const Entry* entry(TokenId id) const;
  std::optional<TokenId> find(std::string_view content) const;
  TokenId id_limit() const { return entries_.empty() ? 0 : entries_.rbegin()->first + 1; }

  /// Passes each token whose flag equals `normalized` to `token`, and the text between them to `rest`.
  void split(Piece piece, bool normalized, const std::function<void(TokenId, Piece)>& token,
             const PieceSink& rest) const;

 private:
  /// Tokens in the order of their texts, which serves as a trie.
  struct Index {
    std::vector<Entry> sorted;
    std::array<bool, 256> starts_with{};

    const Entry* longest_prefix(std::string_view text) const;
  };

  std::map<TokenId, Entry> entries_;
  std::map<std::string, TokenId, std::less<>> ids_;
  Index raw_;
  Index normalized_;
};

}  // namespace planish
