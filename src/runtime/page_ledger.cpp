#include "runtime/page_ledger.h"

#include "ops/attention.h"

namespace planish {

int64_t pages_for(int64_t tokens) { return ceil_div(tokens, PagedAttention::kPageTokens); }

void PageLedger::reserve(Sequence& sequence, int64_t length) {
  while (std::ssize(sequence.pages) < pages_for(length)) {
    if (returned_.empty()) {
      returned_.push_back(ever_used());
      holders_.push_back(0);
    }
    sequence.pages.push_back(returned_.back());
    holders_[returned_.back()] = 1;
    returned_.pop_back();
  }
}

void PageLedger::copy(const Sequence& from, Sequence& to, int64_t length, int64_t shared) {
  PLANISH_CHECK(to.pages.empty() && length <= from.length());
  to.tokens.assign(from.tokens.begin(), from.tokens.begin() + length);
  to.pages.assign(from.pages.begin(), from.pages.begin() + shared);
  for (const int64_t page : to.pages) ++holders_[page];
  reserve(to, length);
}

void PageLedger::truncate(Sequence& sequence, int64_t length) {
  sequence.tokens.resize(std::min(length, sequence.length()));
  for (; std::ssize(sequence.pages) > pages_for(sequence.length()); sequence.pages.pop_back())
    if (--holders_[sequence.pages.back()] == 0) returned_.push_back(sequence.pages.back());
}

}  // namespace planish
