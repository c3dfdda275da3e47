#pragma once

#include "ir/graph.h"

namespace planish {

/// Finds the layers that exporters spell out in standard operators, and puts the fused operators in their place.
void recognize_layers(Graph& graph);

}  // namespace planish
