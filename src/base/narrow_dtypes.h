#pragma once

#include "base/dtype.h"

namespace planish {

double decode_narrow(uint8_t byte, DType dtype);
/// Floats round to nearest even, and overflow to infinity, or else to NaN, or else to their largest value. f8e8m0
/// rounds up and saturates.
uint8_t encode_narrow(double value, DType dtype);
std::pair<double, double> narrow_range(DType dtype);

}  // namespace planish
