#pragma once

#include "convert/onnx/tensors.h"
#include "ir/graph.h"

namespace planish::onnx {

/// Turns the floats that a graph computes from constant integer codes alone into constants, so that products see them
/// as weights. It leaves the nodes that it replaces in the graph. Returns whether it found the weight of a product.
bool decode_weights(Graph& graph, TensorReader& tensors);

}  // namespace planish::onnx
