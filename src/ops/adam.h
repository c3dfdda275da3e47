#pragma once

#include "ir/graph.h"

namespace planish {

struct AdamSettings {
  float mean_decay = 0.9F;
  float square_decay = 0.99F;
  float epsilon = 1e-10F;
};

/// One step of Adam. It takes four f32 vectors of any one length: the numbers, the running means of their gradient and
/// of its square, which start as zeros, and the gradient. Then come two f32 scalars: the rate, and the number of this
/// step, from 1. It gives the first three again.
Graph adam_step(const AdamSettings& settings = {});

}  // namespace planish
