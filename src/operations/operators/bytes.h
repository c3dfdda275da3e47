#pragma once

#include "operations/definition.h"

// To int8 and back.

namespace planish::ops {

/// Rounds to even, and saturates.
inline Term to_int8(Term x) { return x.call("Round").cast(DType::i8); }

/// With the one-element inputs `scale` and `offset`.
Term to_int8_by_inputs(const Call& call, Term x);

/// The codes of each row, its scale, and unless it is symmetric its offset.
Operands to_int8_by_rows(Term x, bool is_symmetric);

/// As f32. They may be floats, or 64-bit integers whose lower halves hold an f32.
Term scales_in(const Operand& scales);

}  // namespace planish::ops
