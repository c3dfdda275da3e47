#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer.h"

namespace planish {

/// Sixteen times the largest vocabulary in use. Ids index a table, so they need a bound.
inline constexpr TokenId kMaxTokenId = (1 << 24) - 1;

/// Many short strings in one allocation, up to 4 GB in all.
class StringList {
 public:
  void push_back(std::string_view text) { ends_.push_back(bytes_.append(text).size()); }
  size_t size() const { return ends_.size(); }
  std::string_view operator[](size_t index) const {
    const uint32_t start = index == 0 ? 0 : ends_[index - 1];
    return {bytes_.data() + start, ends_[index] - start};
  }

 private:
  std::string bytes_;
  std::vector<uint32_t> ends_;
};

/// Tokens by id and ids by token. Ids may leave gaps.
class Vocabulary {
 public:
  void add(std::string_view token, TokenId id);
  std::optional<TokenId> find(std::string_view token) const;
  std::optional<std::string_view> token(TokenId id) const;

  /// The number of distinct tokens.
  TokenId count() const { return count_; }
  /// The highest id plus one.
  TokenId id_limit() const { return static_cast<TokenId>(entry_of_id_.size()); }

 private:
  static constexpr int32_t kNoEntry = -1;

  size_t slot_of(std::string_view token) const;

  StringList tokens_;
  std::vector<TokenId> id_of_entry_;
  std::vector<int32_t> entry_of_id_;
  std::vector<int32_t> slots_ = std::vector<int32_t>(16, kNoEntry);  // open addressing, at most half full
  TokenId count_ = 0;
};

}  // namespace planish
