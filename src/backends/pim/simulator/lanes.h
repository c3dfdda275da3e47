#pragma once

#include "base/dtype.h"

// The units' arithmetic. Registers hold floats that FP16 can represent, and every result is rounded to the nearest
// such. A float has over twice FP16's bits, so rounding twice gives the same. Counts are multiples of kLanes.

namespace planish::pim {

void widen_lanes(const Half* from, float* to, int count);
void narrow_lanes(const float* from, Half* to, int count);
/// `result` may be an operand.
void add_lanes(const float* a, const float* b, float* result, int count);
void multiply_lanes(const float* a, const float* b, float* result, int count);

}  // namespace planish::pim
