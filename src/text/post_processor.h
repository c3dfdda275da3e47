#pragma once

#include <vector>

#include "text/spec.h"

namespace planish {

/// What the "post_processor" of a tokenizer.json puts around a single text.
struct PostProcessor {
  explicit PostProcessor(const Spec& spec);

  std::vector<TokenId> before;
  std::vector<TokenId> after;
};

}  // namespace planish
