#pragma once

#include "ops/grid.h"

// Graphs whose activations and weights lie on grids that were fixed beforehand, so that products sum integers.

namespace planish {

/// Of the result of an Encode to natural codes with one constant scale and zero point; otherwise nothing.
std::optional<Grid> grid_of_activation(const Value& value);
/// Of the result of a Decode of constants without blocks.
std::optional<Grid> grid_of_decoded(const Value& value);
/// The f32 numbers of a constant, or of a Decode of constants.
std::optional<Tensor> numbers_of(const Value& value);

/// A Linear, a Conv or a ConvTranspose.
bool has_weight_and_bias(const Node& node);
/// Whether all its users can read it packed.
bool may_pack(const Value& weight);
/// See Grid::period.
int64_t period_of(const Value& weight);

/// What one unit of each output's integer sum stands for. Empty unless the node is such a product, its input and its
/// weight are on integer grids, and the weight has no blocks.
std::vector<float> sum_scales(const Node& product);

/// Repeats an Encode behind the nodes that pick from its result on the way to a product, so that the product sees it.
void carry_grids(Graph& graph);
/// Rounds each bias to the unit of its sums, as hardware adds it.
void round_biases(Graph& graph);

}  // namespace planish
