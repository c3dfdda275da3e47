#pragma once

#include "runtime/sequence.h"

namespace planish {

int64_t pages_for(int64_t tokens);

/// Hands out the numbers of a KV cache's pages, and counts the sequences that hold each.
class PageLedger {
 public:
  int64_t in_use() const { return ever_used() - std::ssize(returned_); }
  /// All pages have numbers below this.
  int64_t ever_used() const { return std::ssize(holders_); }

  /// Gives the sequence pages for `length` tokens.
  void reserve(Sequence& sequence, int64_t length);
  /// `to` must be empty. It gets the first `length` tokens, and shares the first `shared` of their pages.
  void copy(const Sequence& from, Sequence& to, int64_t length, int64_t shared);
  /// Forgets the tokens from `length` on, and takes back the pages that this frees.
  void truncate(Sequence& sequence, int64_t length);

 private:
  std::vector<int> holders_;
  std::vector<int64_t> returned_;
};

}  // namespace planish
