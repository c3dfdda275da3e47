#pragma once

#include "ir/graph.h"

namespace planish {

/// Whether the rows of a weight in this encoding can be multiplied through its scales, with no change of codes.
bool has_scalable_rows(const Encoding& encoding);
Constant with_scaled_rows(const EncodedTensor& weight, std::span<const float> factors);

/// The constant whose rows or entries multiply the channels of `value` and nothing else: a norm's gain, or the weight
/// of a gated product's linear side. Null if there is none.
const Value* holder_of_factors(const Value& value);

/// Moves the factors that substitute() put before products into their holders, and into the biases beside those.
void fold_input_scales(Graph& graph);

}  // namespace planish
