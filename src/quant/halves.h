#pragma once

#include "calib/block_walk.h"

namespace planish {

/// Rewrites a graph for ONNX so that its layers compute in f16. Its inputs and outputs keep their types. A node stays
/// in f32 if it squares, sums or divides, if it leads to an angle or an index, if its numbers on the samples come near
/// either end of f16's range, or if its weight's name holds one of the patterns. Returns how many layers stayed for
/// their numbers.
int64_t compute_in_halves(Graph& graph, const std::vector<Sample>& samples, const std::vector<std::string>& exclude,
                          Compute compute);

}  // namespace planish
