#pragma once

#include "api/engine.h"
#include "calib/block_walk.h"

namespace planish {

/// The one whose name says so, or else the first, if its length is not fixed.
std::optional<int64_t> batch_axis(const Value& input);

/// Inputs for a model that came with no samples, the same in each run: tokens of `text` if it has a tokenizer,
/// generated pictures if it says how to prepare images, and otherwise seeded numbers. Other open axes than the batch
/// get `length`.
Sample stand_in_inputs(const Engine& engine, const TextData& text, int64_t batch, int64_t length);

/// A model whose tokenizer planish cannot use still takes tensors.
bool has_usable_tokenizer(const Engine& engine);

/// At least `count` tokens of the text, repeated if need be, or seeded ones for a model without a tokenizer.
std::vector<TokenId> stand_in_tokens(const Engine& engine, const TextData& text, int64_t count);

}  // namespace planish
