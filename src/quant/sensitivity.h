#pragma once

#include <map>

#include "quant/sites.h"

namespace planish {

/// The width at which sensitivities are measured.
inline constexpr int kProbeBits = 4;

/// How far the model's output moves when that weight alone is rounded to kProbeBits.
using Sensitivities = std::map<const Value*, double>;

/// Rounds each weight with statistics from `samples`, and sees what that does on `probe`, which must be other data.
/// The errors of a block's weights are carried through the rest of the model together, and the result is shared among
/// them by the size of each one's error at the block's end.
Sensitivities measure_sensitivities(const Graph& model, const std::vector<Block>& blocks,
                                    const std::vector<Site>& sites, std::vector<Sample> samples, const Sample& probe,
                                    const Recipe& recipe, Compute compute);

/// For a model without data: the usual picture, in which a weight's size says little of how much it matters.
Sensitivities assumed_sensitivities(const std::vector<Block>& blocks, const std::vector<Site>& sites);

}  // namespace planish
