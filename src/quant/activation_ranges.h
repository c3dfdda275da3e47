#pragma once

#include "calib/block_walk.h"
#include "ops/builder.h"
#include "quant/recipe.h"

namespace planish {

/// Rounds images to int8, each over its own range as the model runs.
Term encoded_by_image(Term x);

/// Always holds 0.
struct ActivationRange {
  float low = 0;
  float high = 0;
};

/// What each of the graph's values holds on the samples. A NaN makes it infinite.
std::vector<ActivationRange> observe_ranges(const Graph& graph, const Values& values,
                                            const std::vector<Sample>& samples, Compute compute);

/// Gives each Encode node a constant scale, from what it is given on the samples. Throws if that is not finite. Without
/// `compute` the constants have only their sizes right.
void fix_ranges(Graph& graph, const Recipe& recipe, const std::vector<Sample>& samples, const Compute* compute);

}  // namespace planish
