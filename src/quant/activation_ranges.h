#pragma once

#include "calib/block_walk.h"
#include "ops/builder.h"

namespace planish {

/// Rounds images to int8, each over its own range as the model runs.
Term encoded_by_image(Term x);

/// Always holds 0.
struct ActivationRange {
  float low = 0;
  float high = 0;
};

/// What each Encode node in turn is given on the samples. Throws if that is not finite.
std::vector<ActivationRange> observe_ranges(const Graph& graph, const std::vector<Sample>& samples, Compute compute);

/// Gives each Encode node a constant scale. Without ranges the constants have only their sizes right.
void fix_ranges(Graph& graph, std::span<const ActivationRange> ranges);

}  // namespace planish
