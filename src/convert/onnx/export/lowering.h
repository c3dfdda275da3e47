#pragma once

#include "ir/graph.h"

namespace planish::onnx {

inline constexpr int64_t kDefaultOpset = 17;

/// The formula for a node that the opset lacks, or nothing.
Values lowered_node(Graph& graph, const Node& node, int64_t opset);
/// Replaces the operators that the opset lacks by formulas. It leaves the bodies of If and Loop as they are.
void lower_for_export(Graph& graph, int64_t opset);

/// A language model that takes a mask, positions and past keys and values, and gives the present ones, as Optimum's
/// exports do.
Graph with_past_and_present(const Graph& model);

}  // namespace planish::onnx
