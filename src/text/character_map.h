#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "text/spec.h"

namespace planish {

/// The Precompiled normalizer: SentencePiece's table of replacements, a double-array trie and then their texts.
class CharacterMap {
 public:
  /// `table` holds it in base64.
  explicit CharacterMap(const Spec& table);

  std::string operator()(std::string_view text) const;

 private:
  std::optional<std::string_view> replacement(std::string_view key) const;
  uint32_t unit(size_t index) const { return index < units_.size() ? units_[index] : 0; }

  std::vector<uint32_t> units_;
  std::string texts_;
};

}  // namespace planish
