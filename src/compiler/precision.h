#pragma once

#include <functional>

#include "ir/graph.h"

// Passes that give up a little precision for speed.

namespace planish {

/// For every Attention of the graph. False if it has none.
bool keep_state_in(DType state, Graph& graph);

/// Has a model compute as GGUF's runtimes do. The input of each product with integer weights is rounded to int8, unless
/// it is rounded already; keys and values are then kept in f16. It has a scale for each 32, or for each 256 if
/// `is_coarse` says so of the weights.
void round_activations(Graph& graph, const std::function<bool(const Encoding&)>& is_coarse = nullptr);

}  // namespace planish
