#pragma once

#include "compress/layers.h"

namespace planish::compression {

struct Option {
  Step step;
  /// What it alone would do to the model's output. Those of several layers are taken to add up.
  double harm = 0;
};

/// Which of a Cost's figures is to fall.
using Measure = double Cost::*;

/// Up to twenty ranks that make the layer cheaper, rising. They are multiples of `multiple`, unless the layer is
/// narrow.
std::vector<int64_t> ranks_to_try(const Layer& layer, Method method, Measure measure, int64_t multiple);

/// Takes the options that harm least for what they save into the plan, until they have saved `amount` or none is left.
/// Returns what they saved.
double save_greedily(std::span<const Layer> layers, std::span<const std::vector<Option>> options, Measure measure,
                     double amount, std::span<Step> plan);

}  // namespace planish::compression
