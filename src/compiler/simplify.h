#pragma once

#include <functional>

#include "ir/graph.h"

namespace planish {

/// Removes steps that change nothing, and work that is done twice. `fold` gives a node's results as constants, or
/// nothing. Bodies are left as they are.
void simplify(Graph& graph, const std::function<Values(const Node&)>& fold);

/// Computes each list of sizes once, however its users came by it. That frees the values whose shapes were read to be
/// fused, but ties late nodes to early ones, so it is only for a graph that is about to run.
void share_sizes(Graph& graph);

/// The number in an f32 constant of one element.
std::optional<float> scalar_in(const Value* value);

}  // namespace planish
