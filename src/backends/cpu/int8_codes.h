#pragma once

#include "backends/cpu/layouts.h"

// Rounding activations with a scale that is given.

namespace planish::cpu {

/// Rounds x * factor as the Encode operator does. Returns false if there was a NaN, which no code can stand for.
bool round_to_codes(const float* x, int64_t count, float factor, float scale, float zero_point, int8_t* codes);

/// Makes a row of whole groups of codes that share one scale.
void group_codes(const int8_t* codes, float scale, const Int8Rows& out);

}  // namespace planish::cpu
