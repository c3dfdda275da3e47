#pragma once

#include <optional>

#include "ir/graph.h"
#include "ops/indexing.h"

namespace planish::compression {

/// The nodes that make a layer's input channel by channel, back to the layers whose outputs those channels are. Nothing
/// if anything else reads them, or mixes them on the way, as a residual stream or a norm does.
std::optional<std::vector<const Node*>> channel_makers(const Node& layer);

/// Such a node for the layer's `kept` channels alone, on operands whose activations have only those already.
Value* add_winnowed(Graph& graph, const Op& op, Values operands, const Node& layer, const Index& kept);

}  // namespace planish::compression
