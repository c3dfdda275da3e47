#pragma once

#include <list>

#include "runtime/decoder.h"

namespace planish::serve {

/// Keeps the sequences of finished texts, for prompts that start as they do. Those that were used least recently lose
/// their pages first, from the end.
class PrefixCache {
 public:
  using Sequences = std::list<std::unique_ptr<Sequence>>;

  /// Texts on the two sides of `boundary`, the model's length_boundary(), have nothing in common.
  PrefixCache(Decoder& decoder, int64_t boundary) : decoder_(decoder), boundary_(boundary) {}

  bool are_alike(int64_t length, int64_t other) const { return (length > boundary_) == (other > boundary_); }
  /// How many of the sequence's tokens can stand for those of `text`.
  int64_t overlap(const Sequence& sequence, std::span<const TokenId> text) const;

  const Sequences& sequences() const { return sequences_; }
  void keep(std::unique_ptr<Sequence> sequence);
  void mark_used(const Sequence* sequence);
  /// Until the decoder uses no more than `pages`. Says whether that was reached.
  bool shrink_to(int64_t pages, const Sequence* spared = nullptr);

 private:
  Decoder& decoder_;
  int64_t boundary_;
  Sequences sequences_;  // the next to lose pages is first
};

}  // namespace planish::serve
