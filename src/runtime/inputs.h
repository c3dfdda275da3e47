#pragma once

#include <string_view>

#include "ir/graph.h"
#include "planish/batch.h"

namespace planish {

/// Integers of any width will do for an integer input, and likewise floats. A tensor of the other kind is left as it
/// is. Throws if an integer does not fit.
Tensor as_input_type(const Tensor& tensor, DType dtype, std::string_view name);

/// In the graph's order, and each as as_input_type() gives it. Throws if one is missing.
std::vector<Tensor> ordered_inputs(const Graph& graph, const Batch& named);
Batch named_outputs(const Graph& graph, const std::vector<Tensor>& results);

}  // namespace planish
