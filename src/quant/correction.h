#pragma once

#include "quant/feedback.h"
#include "quant/input_transform.h"

namespace planish {

/// GPTQ's asymmetric correction. Earlier layers are rounded already, so a layer's inputs have drifted from the float
/// model's. This moves its weights by least squares, so that on those inputs they give the float model's results.
class Correction {
 public:
  enum class Of : uint8_t { inputs, outputs };

  /// `drift` is the mean of (exact - drifted) times the drifted inputs, with a row for each of the inputs or of the
  /// outputs. `feedback` factors the Hessian of those inputs after `transform`. Only `share` of the way is gone.
  Correction(const Tensor& drift, Of of, float share, const InputTransform& transform, const Feedback& feedback,
             ThreadPool& threads);

  /// Adds to `count` transformed rows from `first_row` on. `source` holds them as they were before the transform.
  void apply(int64_t first_row, int64_t count, cpu::ConstRows source, cpu::FloatRows transformed) const;

 private:
  Of of_;
  Tensor moves_;  // padded to whole groups
};

}  // namespace planish
