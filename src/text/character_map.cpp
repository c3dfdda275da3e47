#include "text/character_map.h"

#include <cstring>

#include "base/base64.h"
#include "base/plain_text.h"
#include "text/unicode.h"

namespace planish {
namespace {

constexpr size_t kMaxReplacementBytes = 256;

// The fields of a unit. One that holds a value has its top bit set, so that no byte matches its label.
uint32_t unit_label(uint32_t unit) { return unit & 0x800000FF; }
uint32_t unit_children(uint32_t unit) { return (unit >> 10) << (unit & 0x200 ? 8 : 0); }
bool unit_ends_key(uint32_t unit) { return (unit & 0x100) != 0; }
uint32_t unit_value(uint32_t unit) { return unit & 0x7FFFFFFF; }

}  // namespace

CharacterMap::CharacterMap(const Spec& table) {
  const std::optional<std::string> decoded = from_base64(table.text_or(""));
  if (!decoded) table.reject("is not base64");
  const std::string& bytes = *decoded;
  if (bytes.empty()) return;
  uint32_t trie_bytes = 0;
  if (bytes.size() >= sizeof trie_bytes) std::memcpy(&trie_bytes, bytes.data(), sizeof trie_bytes);
  if (trie_bytes == 0 || trie_bytes % sizeof(uint32_t) != 0 || trie_bytes > bytes.size() - sizeof trie_bytes)
    table.reject("is cut short or damaged");
  units_.resize(trie_bytes / sizeof(uint32_t));
  std::memcpy(units_.data(), bytes.data() + sizeof trie_bytes, trie_bytes);
  texts_ = bytes.substr(sizeof trie_bytes + trie_bytes) + '\0';
  if (valid_utf8_length(texts_) != texts_.size()) table.reject("holds text that is not UTF-8");
  for (size_t at = 0; at < texts_.size(); at = texts_.find('\0', at) + 1)
    if (texts_.find('\0', at) - at > kMaxReplacementBytes) table.reject("holds a replacement that is too long");
}

// As in the tokenizers library, the shortest entry that `key` starts with stands for all of it.
std::optional<std::string_view> CharacterMap::replacement(std::string_view key) const {
  size_t node = unit_children(unit(0));
  for (const char byte : key) {
    node ^= static_cast<uint8_t>(byte);
    const uint32_t child = unit(node);
    if (byte == 0 || unit_label(child) != static_cast<uint8_t>(byte)) break;
    node ^= unit_children(child);
    if (!unit_ends_key(child)) continue;
    const uint32_t start = unit_value(unit(node));
    if (start >= texts_.size() || is_continuation_byte(texts_[start])) break;
    return &texts_[start];
  }
  return std::nullopt;
}

std::string CharacterMap::operator()(std::string_view text) const {
  constexpr size_t kLongestWholeCluster = 5;  // the tokenizers library's choice
  std::string result;
  while (!text.empty()) {
    std::string_view cluster = take_first_cluster(text);
    if (const auto whole = cluster.size() <= kLongestWholeCluster ? replacement(cluster) : std::nullopt) {
      result += *whole;
      continue;
    }
    while (!cluster.empty()) {
      const std::string_view character = take_first_character(cluster);
      result += replacement(character).value_or(character);
    }
  }
  return result;
}

}  // namespace planish
