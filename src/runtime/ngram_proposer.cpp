#include "runtime/ngram_proposer.h"

#include <algorithm>
#include <utility>

namespace planish {

size_t NgramProposer::kind_of(size_t match_length) {
  constexpr std::array<size_t, 5> kShortestOfKind{2, 3, 4, 7, 12};
  return std::ranges::upper_bound(kShortestOfKind, match_length) - kShortestOfKind.begin();
}

size_t NgramProposer::match_length_at(size_t place) const {
  size_t length = 0;
  while (length < std::min(place, kLongestMatch) && text_[place - 1 - length] == text_[text_.size() - 1 - length])
    ++length;
  return length;
}

void NgramProposer::append(TokenId token) {
  text_.push_back(token);
  // The passage that is being copied keeps its place, unless another matches for longer.
  match_length_ = match_length_ > 0 ? match_length_at(++place_) : 0;
  uint64_t hash = 0;
  for (size_t length = 1; length <= std::min(kLongestKey, text_.size()); ++length) {
    hash = (hash + text_[text_.size() - length] + 1) * 0x9e3779b97f4a7c15U;
    const size_t earlier = std::exchange(place_after_[hash], text_.size());
    if (earlier == text_.size()) continue;  // two of its own keys collide
    if (const size_t matched = match_length_at(earlier); matched > match_length_) {
      place_ = earlier;
      match_length_ = matched;
    }
  }
}

void NgramProposer::read(std::span<const TokenId> tokens) {
  for (const TokenId token : tokens) append(token);
}

void NgramProposer::follow(TokenId token) {
  if (match_length_ > 0) odds_[kind_of(match_length_)].record(text_[place_] == token);
  append(token);
}

std::vector<TokenId> NgramProposer::propose(int64_t most, double least_chance) const {
  std::vector<TokenId> tokens;
  if (match_length_ == 0) return tokens;
  for (double chance = 1; std::ssize(tokens) < most;) {
    chance *= odds_[kind_of(match_length_ + tokens.size())].chance();
    if (chance <= least_chance) break;
    const size_t place = place_ + tokens.size();
    tokens.push_back(place < text_.size() ? text_[place] : tokens[place - text_.size()]);
  }
  return tokens;
}

}  // namespace planish
