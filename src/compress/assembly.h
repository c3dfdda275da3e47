#pragma once

#include "compress/factoring.h"
#include "compress/layers.h"

namespace planish::compression {

/// A copy of the model in which the layers at these places have their factors, in the float type of their weights.
Graph assemble(const Graph& model, std::span<const Layer> layers, const std::map<size_t, Factors>& factors);

}  // namespace planish::compression
