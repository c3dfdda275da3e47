#include "text/vocabulary.h"

#include <utility>

namespace planish {

void Vocabulary::add(std::string_view token, TokenId id) {
  if (2 * count_ >= slots_.size()) {
    for (const int32_t entry : std::exchange(slots_, std::vector<int32_t>(2 * slots_.size(), kNoEntry)))
      if (entry != kNoEntry) slots_[slot_of(tokens_[entry])] = entry;
  }
  if (id >= id_limit()) entry_of_id_.resize(id + 1, kNoEntry);
  int32_t& slot = slots_[slot_of(token)];
  if (slot == kNoEntry) ++count_;
  slot = entry_of_id_[id] = static_cast<int32_t>(tokens_.size());
  tokens_.push_back(token);
  id_of_entry_.push_back(id);
}

std::optional<TokenId> Vocabulary::find(std::string_view token) const {
  const int32_t entry = slots_[slot_of(token)];
  if (entry == kNoEntry) return std::nullopt;
  return id_of_entry_[entry];
}

std::optional<std::string_view> Vocabulary::token(TokenId id) const {
  if (id < 0 || id >= id_limit() || entry_of_id_[id] == kNoEntry) return std::nullopt;
  return tokens_[entry_of_id_[id]];
}

size_t Vocabulary::slot_of(std::string_view token) const {
  const size_t mask = slots_.size() - 1;
  size_t slot = std::hash<std::string_view>()(token) & mask;
  while (slots_[slot] != kNoEntry && tokens_[slots_[slot]] != token) slot = (slot + 1) & mask;
  return slot;
}

}  // namespace planish
