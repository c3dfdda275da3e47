#pragma once

#include "base/thread_pool.h"
#include "ir/encoded_tensor.h"

namespace planish {

/// Of the name of a constant that holds the factors.
inline constexpr const char* kInputScaleEnding = ":input_scale";

/// A change of basis that leaves a product as it is and makes both its sides easier to round: activations are
/// multiplied by a factor for each channel and then rotated, and weights are divided and then rotated alike.
/// The factors move the size of a few huge channels into the weights, and the rotation evens out what remains.
class InputTransform {
 public:
  /// `factors` may be empty, or those of a Conv's channels, which repeat for each tap. The rotation is left out if
  /// `width` is no multiple of Rotate::kMinBlock.
  InputTransform(int64_t width, std::vector<float> factors, bool rotate);

  /// Null if there is nothing to multiply by.
  const Constant& factors() const { return factors_; }
  /// 0 if there is no rotation.
  int64_t rotation_block() const { return block_; }

  void apply_to_weight_row(float* row) const;
  void apply_to_input_row(float* row) const;
  /// Turns the Hessian of the inputs into that of the transformed inputs.
  void apply_to_hessian(const Tensor& hessian, ThreadPool& threads) const;

 private:
  void scale_and_rotate(float* row, const std::vector<float>& scales) const;

  int64_t block_ = 0;
  Constant factors_;
  std::vector<float> forward_;
  std::vector<float> inverse_;
};

}  // namespace planish
