#pragma once

#include "base/thread_pool.h"
#include "ir/encoded_tensor.h"

// Factors for the input channels of weights that read one input; see InputTransform. Statistics go by column. A Conv
// has a column for each of `taps` in each channel, and others have 0 taps.

namespace planish {

/// Gives the activations, whose mean squares are `powers`, and the weights the same power in each channel.
std::vector<float> balancing_factors(std::span<const Constant> weights, std::span<const float> powers, int64_t taps);

/// SmoothQuant's: gives them the same peak.
std::vector<float> smoothquant_factors(std::span<const Constant> weights, std::span<const float> peaks, int64_t taps);

/// AWQ's: the power of the activations' mean sizes with which plain rounding to 4 bits changes the outputs least.
std::vector<float> awq_factors(std::span<const Constant> weights, std::span<const float> mean_sizes,
                               std::span<const float> powers, int64_t taps, ThreadPool& threads);

/// Scales each run of `block` factors so that the weights have the same power in all runs, as one scale for a row
/// needs.
void level_blocks(std::span<const Constant> weights, int64_t block, std::span<float> factors);

}  // namespace planish
