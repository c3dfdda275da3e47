#include "text/bpe.h"

#include <algorithm>
#include <queue>

#include "base/error.h"
#include "text/unicode.h"

namespace planish {

Bpe::Bpe(const Spec& spec, Vocabulary vocabulary, const StringList& merges)
    : vocabulary_(std::move(vocabulary)),
      merges_(merges.size() / 2 * 3 / 2 + 1),
      continuing_prefix_(spec["continuing_subword_prefix"].text_or("")),
      end_suffix_(spec["end_of_word_suffix"].text_or("")),
      fuse_unknown_(spec["fuse_unk"].flag_or(false)),
      ignore_merges_(spec["ignore_merges"].flag_or(false)) {
  if (!spec["vocab"].is_object()) spec["vocab"].reject("is missing or not an object");
  if (!spec["merges"].is_list()) spec["merges"].reject("is missing or not a list");
  if (spec["dropout"].number_or(0) != 0) spec.unsupported("dropout");
  if (spec.has("unk_token")) unknown_ = spec["unk_token"].text();
  if (spec["byte_fallback"].flag_or(false)) {
    for (int byte = 0; byte < 256; ++byte) byte_tokens_[byte] = vocabulary_.find(fmt::format("<0x{:02X}>", byte));
  }

  const auto id_of = [&](std::string_view token) {
    const std::optional<TokenId> id = vocabulary_.find(token);
    if (!id) spec["merges"].reject(fmt::format("needs the token '{}', which is not in the vocabulary", token));
    return *id;
  };
  std::string joined;
  for (int32_t rank = 0; rank < merges.size() / 2; ++rank) {
    const std::string_view left = merges[2 * rank];
    const std::string_view right = merges[2 * rank + 1];
    joined.assign(left).append(right.substr(std::min(continuing_prefix_.size(), right.size())));
    const Merge merge{id_of(left), id_of(right), id_of(joined), rank};
    merges_[slot_of(merge.left, merge.right)] = merge;
  }
}

void Bpe::encode(std::string_view word, std::vector<TokenId>& ids) const {
  if (ignore_merges_) {
    if (const auto id = vocabulary_.find(word)) return ids.push_back(*id);
  }
  const size_t start = ids.size();
  append_characters(word, ids);
  ids.resize(start + merge(std::span(ids).subspan(start)));
}

size_t Bpe::slot_of(TokenId left, TokenId right) const {
  const uint64_t hash = (static_cast<uint64_t>(left) << 24 | right) * 0x9E3779B97F4A7C15 >> 32;
  size_t slot = hash * merges_.size() >> 32;
  while (merges_[slot].merged != kNoToken && (merges_[slot].left != left || merges_[slot].right != right))
    if (++slot == merges_.size()) slot = 0;
  return slot;
}

void Bpe::append_characters(std::string_view word, std::vector<TokenId>& ids) const {
  // An unknown character waits for the next known one. As in the reference, fallback bytes overtake it.
  bool unknown_waits = false;
  const auto flush_unknown = [&] {
    if (!std::exchange(unknown_waits, false)) return;
    const std::optional<TokenId> id = vocabulary_.find(*unknown_);
    if (!id) fail("The text needs the tokenizer's unk_token '{}', which its vocabulary lacks.", *unknown_);
    ids.push_back(*id);
  };
  std::string symbol;
  for (std::string_view rest = word; !rest.empty();) {
    symbol.clear();
    if (rest.size() < word.size()) symbol += continuing_prefix_;
    symbol += take_first_character(rest);
    if (rest.empty()) symbol += end_suffix_;

    if (const auto id = vocabulary_.find(symbol)) {
      flush_unknown();
      ids.push_back(*id);
    } else if (!append_bytes(symbol, ids) && unknown_) {
      if (!fuse_unknown_) flush_unknown();
      unknown_waits = true;
    }
  }
  flush_unknown();
}

bool Bpe::append_bytes(std::string_view symbol, std::vector<TokenId>& ids) const {
  if (!std::ranges::all_of(symbol, [&](uint8_t byte) { return byte_tokens_[byte].has_value(); })) return false;
  for (const char byte : symbol) ids.push_back(*byte_tokens_[static_cast<uint8_t>(byte)]);
  return true;
}

size_t Bpe::merge(std::span<TokenId> ids) const {
  const auto count = static_cast<int32_t>(ids.size());
  if (count < 2) return count;

  struct Neighbours {
    int32_t previous, next;
  };
  std::vector<Neighbours> links(count);
  for (int32_t at = 0; at < count; ++at) links[at] = {at - 1, at + 1};
  const auto merge_at = [&](int32_t at) -> const Merge* {
    if (at < 0 || ids[at] == kNoToken || links[at].next == count) return nullptr;
    const Merge& merge = merges_[slot_of(ids[at], ids[links[at].next])];
    return merge.merged == kNoToken ? nullptr : &merge;
  };

  // A candidate is its rank and then its position, so the lowest rank goes first, from the left.
  std::vector<uint64_t> storage;
  storage.reserve(count);
  std::priority_queue candidates(std::greater<>(), std::move(storage));
  const auto propose = [&](int32_t at) {
    if (const Merge* merge = merge_at(at)) candidates.push(static_cast<uint64_t>(merge->rank) << 32 | at);
  };
  for (int32_t at = 0; at < count; ++at) propose(at);

  while (!candidates.empty()) {
    const auto rank = static_cast<int32_t>(candidates.top() >> 32);
    const auto at = static_cast<int32_t>(candidates.top());
    candidates.pop();
    const Merge* merge = merge_at(at);
    if (merge == nullptr || merge->rank != rank) continue;  // One of the pair has merged since.
    const int32_t absorbed = links[at].next;
    ids[at] = merge->merged;
    ids[absorbed] = kNoToken;
    links[at].next = links[absorbed].next;
    if (links[at].next < count) links[links[at].next].previous = at;
    propose(links[at].previous);
    propose(at);
  }
  return std::remove(ids.begin(), ids.end(), kNoToken) - ids.begin();
}

}  // namespace planish
