#pragma once

#include <span>
#include <vector>

#include "base/thread_pool.h"
#include "ir/encoded_tensor.h"

namespace planish {

/// The median of the values that are not negligible, or 1 if all are. Unlike the mean, a few huge channels do not move
/// it.
float typical(std::span<const float> powers);

/// Infinite if anything is not finite.
float largest_magnitude(const EncodedTensor& tensor, ThreadPool& threads);

std::vector<float> diagonal_of(const Tensor& square);

/// What the patches of a convolution are usually like, with channels running fastest: the taps of one channel are
/// alike, and after a ReLU all share a mean. Errors that sum to zero over either then cost next to nothing.
Tensor assumed_patch_hessian(int64_t taps, int64_t channels);
/// Adds that, times `power`.
void add_assumed_patches(const Tensor& hessian, int64_t taps, float power);

void transpose_square(float* entries, int64_t width, ThreadPool& threads);

}  // namespace planish
