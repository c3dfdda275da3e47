#pragma once

#include <string_view>

#include "base/tensor.h"

namespace planish {

/// Integers of any width will do for an integer input, and likewise floats. A tensor of the other kind is left as it
/// is. Throws if an integer does not fit.
Tensor as_input_type(const Tensor& tensor, DType dtype, std::string_view name);

}  // namespace planish
