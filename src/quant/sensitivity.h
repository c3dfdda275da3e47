#pragma once

#include "quant/menu.h"

namespace planish {

/// Rounds each weight with statistics from `samples`, and sees what that does on `probe`, which must be other data.
/// The errors of a block's weights are carried through the rest of the model together, and the result is shared among
/// them by the size of each one's error at the block's end.
Sensitivities measure_sensitivities(const SitedModel& model, const Menu& menu, std::vector<Sample> samples,
                                    const Sample& probe, Recipe recipe, Compute compute);

/// For a model without data: the usual picture, in which a weight's size says little of how much it matters.
Sensitivities assumed_sensitivities(const SitedModel& model);

}  // namespace planish
