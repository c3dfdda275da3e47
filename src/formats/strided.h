#pragma once

#include <span>

#include "base/tensor.h"

namespace planish {

/// Fills `to` from a file's elements, which need not be aligned, and lie `strides` apart along each axis of `to`.
void gather_strided(const std::byte* from, std::span<const int64_t> strides, const Tensor& to);

}  // namespace planish
