#include "text/added_tokens.h"

#include <algorithm>

#include "base/error.h"
#include "text/unicode.h"

namespace planish {
namespace {

bool touches_word(std::string_view before, std::string_view after) {
  return (!before.empty() && is_word_character(code_point(take_last_character(before)))) ||
         (!after.empty() && is_word_character(code_point(take_first_character(after))));
}

}  // namespace

AddedToken AddedToken::from(const Spec& spec, bool special) {
  AddedToken token{.content = spec.is_text() ? spec.text() : spec["content"].text(), .special = special};
  if (token.content.size() > kMaxBytes) spec.reject(fmt::format("is longer than {} bytes", kMaxBytes));
  if (spec.is_text()) return token;
  token.special = special || spec["special"].flag_or(false);
  token.normalized = spec["normalized"].flag_or(!token.special);
  token.single_word = spec["single_word"].flag_or(false);
  token.lstrip = spec["lstrip"].flag_or(false);
  token.rstrip = spec["rstrip"].flag_or(false);
  return token;
}

AddedTokens::AddedTokens(const std::vector<AddedToken>& tokens, const Vocabulary& model, const Normalizer& normalizer) {
  for (const AddedToken& token : tokens) {
    if (token.content.empty()) continue;
    const TokenId id =
        find(token.content).value_or(model.find(token.content).value_or(std::max(model.count(), id_limit())));
    const bool was_special = entry(id) != nullptr && entry(id)->token.special;
    PieceStorage storage;
    const std::string_view text = token.normalized ? normalizer.apply({token.content}, storage).text : token.content;
    ids_[token.content] = id;
    entries_[id] = {token, id, std::string(text)};
    entries_[id].token.special |= was_special;
  }
  for (const auto& [id, added] : entries_) {
    if (added.text.empty()) continue;
    Index& index = added.token.normalized ? normalized_ : raw_;
    index.sorted.push_back(added);
    index.starts_with[static_cast<uint8_t>(added.text.front())] = true;
  }
  for (Index* index : {&raw_, &normalized_}) std::ranges::stable_sort(index->sorted, {}, &Entry::text);
}

const AddedTokens::Entry* AddedTokens::entry(TokenId id) const {
  const auto found = entries_.find(id);
  return found == entries_.end() ? nullptr : &found->second;
}

std::optional<TokenId> AddedTokens::find(std::string_view content) const {
  const auto found = ids_.find(content);
  if (found == ids_.end()) return std::nullopt;
  return found->second;
}

const AddedTokens::Entry* AddedTokens::Index::longest_prefix(std::string_view text) const {
  if (!starts_with[static_cast<uint8_t>(text.front())]) return nullptr;
  const Entry* longest = nullptr;
  std::span<const Entry> candidates = sorted;
  for (size_t at = 0; at < text.size() && !candidates.empty(); ++at) {
    const auto byte_of = [at](const Entry& entry) {
      return at < entry.text.size() ? static_cast<uint8_t>(entry.text[at]) : -1;
    };
    const int byte = static_cast<uint8_t>(text[at]);
    const auto range = std::ranges::equal_range(candidates, byte, {}, byte_of);
    candidates = {range.begin(), range.end()};
    if (!candidates.empty() && candidates.front().text.size() == at + 1) longest = &candidates.front();
  }
  return longest;
}

void AddedTokens::split(Piece piece, bool normalized, const std::function<void(TokenId, Piece)>& token,
                        const PieceSink& rest) const {
  const Index& index = normalized ? normalized_ : raw_;
  const std::string_view text = piece.text;
  size_t done = 0;
  for (size_t at = 0; at < text.size();) {
    const Entry* found = index.longest_prefix(text.substr(at));
    if (found == nullptr) {
      ++at;
      continue;
    }
    size_t start = at;
    at += found->text.size();
    if (found->token.single_word && touches_word(text.substr(0, start), text.substr(at))) continue;
    if (found->token.lstrip && start > done) start = done + trim_end(text.substr(done, start - done)).size();
    if (start > done) rest(piece.slice(done, start));
    token(found->id, piece.slice(at - found->text.size(), at));
    // The search goes on from `at` even so: the reference finds tokens inside the white space that was taken.
    done = found->token.rstrip ? text.size() - trim_start(text.substr(std::max(at, done))).size() : at;
  }
  if (done < text.size()) rest(piece.slice(done, text.size()));
}

}  // namespace planish
