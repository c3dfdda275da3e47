#pragma once

#include "ir/graph.h"

namespace planish {

/// Brings an imported graph, bodies too, to the form that is quantized and stored: nothing is computed twice, weights
/// are constants with batch norms folded in, and the layers that exporters spell out are fused operators.
void recognize_layers(Graph& graph);

}  // namespace planish
