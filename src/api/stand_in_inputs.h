#pragma once

#include "api/engine.h"
#include "calib/block_walk.h"

namespace planish {

/// Inputs for a model that came with no samples, the same in each run: tokens of `text` if it has a tokenizer,
/// generated pictures if it says how to prepare images, and otherwise seeded numbers. Axes of no fixed length get
/// `batch` if they come first, and otherwise `length`.
Sample stand_in_inputs(const Engine& engine, const TextData& text, int64_t batch, int64_t length);

/// A model whose tokenizer planish cannot use still takes tensors.
bool has_usable_tokenizer(const Engine& engine);

/// At least `count` tokens of the text, repeated if need be, or seeded ones for a model without a tokenizer.
std::vector<TokenId> stand_in_tokens(const Engine& engine, const TextData& text, int64_t count);

}  // namespace planish
