#pragma once

#include "ir/graph.h"

namespace planish::onnx {

/// Replaces the operators that the opset lacks by formulas. It leaves the bodies of If and Loop as they are.
void lower_for_export(Graph& graph, int64_t opset);

/// A language model that takes a mask, positions and past keys and values, and gives the present ones, as Optimum's
/// exports do.
Graph with_past_and_present(const Graph& model);
/// Optimum's names for the symbols of such a graph.
std::map<std::string, std::string> decoder_axis_names(const Graph& decoder);

}  // namespace planish::onnx
