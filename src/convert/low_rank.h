#pragma once

#include "base/thread_pool.h"
#include "planish/tensor.h"

namespace planish {

/// weight + scale * up * down, seen as [outputs, inputs]. All but the weight are f32.
struct LowRankUpdate {
  Tensor up;    ///< [outputs, rank]
  Tensor down;  ///< [rank, inputs]
  float scale = 1;
  /// The weight is stored as [inputs, outputs].
  bool transposed = false;
  /// If not empty, the length that each output's weights are then brought to, as in DoRA.
  Tensor magnitudes;
};

/// The updated weight, in f32.
Tensor apply_update(const Tensor& weight, const LowRankUpdate& update, ThreadPool& threads);

}  // namespace planish
