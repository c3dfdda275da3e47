#pragma once

#include <memory>
#include <vector>

#include "base/tensor.h"
#include "text/tokenizer.h"

namespace planish {

/// The tokens that a Decoder has read, and where their keys and values are.
struct Sequence {
  std::vector<TokenId> tokens;
  /// In a KvCache. A PageLedger gives them.
  std::vector<int64_t> pages;
  /// Or in one row of what a run gave as its present.
  std::shared_ptr<const std::vector<Tensor>> present;
  int64_t row = 0;
  /// The length of a text that is fed in parts, for a model whose results depend on it.
  int64_t planned_length = 0;

  int64_t length() const { return std::ssize(tokens); }
};

}  // namespace planish
