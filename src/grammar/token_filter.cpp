#include "grammar/token_filter.h"

#include <algorithm>
#include <cfloat>

#include "base/error.h"

namespace planish {
namespace {

constexpr Grammar::Language kNotYetDerived = -1;
// A counted string never comes back to a state, so the memory of them is bounded.
constexpr size_t kMostKnownStates = 2048;
constexpr size_t kMostKnownMasks = 64;
// For one token. All other texts wait meanwhile.
constexpr size_t kMostStatesAtOnce = 16384;

}  // namespace

SortedTokens::SortedTokens(const Tokenizer& tokenizer, int64_t vocabulary, std::vector<TokenId> ending_tokens)
    : ending(std::move(ending_tokens)) {
  for (TokenId id = 0; id < vocabulary; ++id)
    if (std::string bytes = tokenizer.bytes_of(id, true); !bytes.empty() && !std::ranges::count(ending, id))
      entries.push_back({std::move(bytes), id});
  std::ranges::sort(entries, {}, &Entry::bytes);
  for (size_t index = 1; index < entries.size(); ++index) {
    const std::string& bytes = entries[index].bytes;
    entries[index].shared = std::ranges::mismatch(bytes, entries[index - 1].bytes).in1 - bytes.begin();
  }
}

TokenFilter::Transitions& TokenFilter::transitions_of(Grammar::Language state) {
  const auto [entry, is_new] = transitions_.try_emplace(state);
  if (transitions_.size() > kMostStatesAtOnce) fail("the schema is too ambiguous to follow. Simplify its patterns.");
  if (is_new) entry->second.fill(kNotYetDerived);
  return entry->second;
}

std::vector<bool> TokenFilter::allowed_tokens(size_t vocabulary) {
  if (transitions_.size() > kMostKnownStates) transitions_.clear();
  std::vector<bool> allowed(vocabulary);
  // The states after each byte of the last token, as far as it was possible.
  std::vector<std::pair<Grammar::Language, Transitions*>> path{{rest_, &transitions_of(rest_)}};
  for (const auto& [bytes, id, shared] : tokens_->entries) {
    if (shared >= path.size()) continue;
    path.resize(shared + 1);
    while (path.size() <= bytes.size()) {
      const auto [state, transitions] = path.back();
      const std::string_view byte(&bytes[path.size() - 1], 1);
      Grammar::Language& next = (*transitions)[static_cast<uint8_t>(byte[0])];
      if (next == kNotYetDerived) next = grammar_.after(state, byte);
      if (next == Grammar::kNothing) break;
      path.emplace_back(next, next == state ? transitions : &transitions_of(next));
    }
    allowed[id] = path.size() > bytes.size();
  }
  for (const TokenId id : tokens_->ending) allowed[id] = grammar_.may_end(rest_);
  return allowed;
}

void TokenFilter::restrict(std::span<float> scores, std::span<const TokenId> spared) {
  if (!allowed_.contains(rest_)) {
    if (allowed_.size() == kMostKnownMasks) allowed_.clear();
    allowed_[rest_] = allowed_tokens(scores.size());
  }
  bool has_any = false;
  for (TokenId id = 0; const bool is_allowed : allowed_[rest_]) {
    has_any |= is_allowed;
    const bool is_spared = std::ranges::count(spared, id) && !std::ranges::count(tokens_->ending, id);
    if (!is_allowed && !is_spared) scores[id] = -FLT_MAX;
    ++id;
  }
  if (!has_any) fail("the model has no token that the schema allows here. Check that a value can meet the schema.");
}

}  // namespace planish
