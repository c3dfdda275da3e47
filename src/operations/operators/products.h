#pragma once

#include "operations/definition.h"

namespace planish::ops {

/// x [b?, m, k] times the transpose of w [b?, n, k], in f32 for floats, and in i32 if both are i8.
Term product_of(const Operand& x, const Operand& w);

/// With its last two axes swapped, if `swaps`. It must have two or three.
Operand matrices_of(const Operand& given, bool swaps);

}  // namespace planish::ops
