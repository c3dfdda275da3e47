#pragma once

#include "sim/runtime_config.h"
#include "sim/tensor_quantizer.h"

namespace planish::sim {

struct Setup {
  RuntimeConfig config;
  NumberType weights;
  NumberType activations;
  RangeRule rule;
  /// Whether operators that only join, blend or cut numbers share one grid between their inputs and their results.
  bool ties = true;
};

/// One for every tensor of the outline, in its order. Those that the device does not round are not enabled.
std::vector<TensorQuantizer> place_quantizers(const Outline& outline, const Setup& setup);

}  // namespace planish::sim
