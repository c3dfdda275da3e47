#include "serve/prefix_cache.h"

#include "ops/attention.h"

namespace planish::serve {
namespace {

// Each new prompt is compared with all of them.
constexpr size_t kMostKeptSequences = 256;

}  // namespace

int64_t PrefixCache::overlap(const Sequence& sequence, std::span<const TokenId> text) const {
  if (!are_alike(sequence.planned_length, std::ssize(text))) return 0;
  return std::ranges::mismatch(text, sequence.tokens).in1 - text.begin();
}

void PrefixCache::keep(std::unique_ptr<Sequence> sequence) {
  std::erase_if(sequences_, [&](const std::unique_ptr<Sequence>& old) {
    const bool is_outgrown = are_alike(old->planned_length, sequence->planned_length) &&
                             std::ranges::mismatch(old->tokens, sequence->tokens).in1 == old->tokens.end();
    if (is_outgrown) decoder_.truncate(*old, 0);
    return is_outgrown;
  });
  sequences_.push_back(std::move(sequence));
  if (sequences_.size() <= kMostKeptSequences) return;
  decoder_.truncate(*sequences_.front(), 0);
  sequences_.pop_front();
}

void PrefixCache::mark_used(const Sequence* sequence) {
  const auto place = std::ranges::find(sequences_, sequence, &std::unique_ptr<Sequence>::get);
  if (place != sequences_.end()) sequences_.splice(sequences_.end(), sequences_, place);
}

bool PrefixCache::shrink_to(int64_t pages, const Sequence* spared) {
  while (decoder_.ledger().in_use() > pages) {
    if (sequences_.empty() || sequences_.front().get() == spared) return false;
    Sequence& oldest = *sequences_.front();
    decoder_.truncate(oldest, decoder_.shared_pages(oldest.length() - 1) * PagedAttention::kPageTokens);
    if (oldest.tokens.empty()) sequences_.pop_front();
  }
  return true;
}

}  // namespace planish::serve
