#pragma once

#include "ir/graph.h"

// Passes that give up a little precision for speed.

namespace planish {

/// For every Attention of the graph. False if it has none.
bool keep_state_in(DType state, Graph& graph);

/// Has a model compute as GGUF's runtimes do. The input of each product with integer weights is rounded to int8, with a
/// scale for each 32, unless it is rounded already; keys and values are then kept in f16.
void round_activations(Graph& graph);

}  // namespace planish
