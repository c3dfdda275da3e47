#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "text/word_model.h"

namespace planish {

/// Byte-pair encoding, in O(n log n) for a word of n characters.
class Bpe final : public WordModel {
 public:
  Bpe(const Spec& spec, Vocabulary vocabulary, const StringList& merges);

  const Vocabulary& vocabulary() const override { return vocabulary_; }
  void encode(std::string_view word, std::vector<TokenId>& ids) const override;

 private:
  static constexpr TokenId kNoToken = -1;
  struct Merge {
    TokenId left = kNoToken;
    TokenId right = kNoToken;
    TokenId merged = kNoToken;
    int32_t rank = 0;
  };

  size_t slot_of(TokenId left, TokenId right) const;
  void append_characters(std::string_view word, std::vector<TokenId>& ids) const;
  bool append_bytes(std::string_view symbol, std::vector<TokenId>& ids) const;
  /// Merges in place and returns how many are left.
  size_t merge(std::span<TokenId> ids) const;

  Vocabulary vocabulary_;
  std::vector<Merge> merges_;  // open addressing, at most two thirds full
  std::array<std::optional<TokenId>, 256> byte_tokens_;
  std::string continuing_prefix_;
  std::string end_suffix_;
  std::optional<std::string> unknown_;
  bool fuse_unknown_;
  bool ignore_merges_;
};

}  // namespace planish
