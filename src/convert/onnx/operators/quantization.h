#pragma once

#include "convert/onnx/call.h"

namespace planish::onnx {

/// `scaled`, rounded, shifted by the zero point and saturated.
Term to_codes(Term scaled, Term zero_point, DType dtype, bool saturates = true);
/// As DynamicQuantizeLinear gives them: u8 codes, their scale and their zero point.
Terms dynamic_codes(Term x);
/// An input in f32. A vector of several parameters is turned to lie along that axis of `x`.
Term parameter_along(Call& n, size_t input, Term x, int64_t axis);
/// In f32. The input `zero_point` may be absent.
Term centred_codes(Call& n, Term codes, size_t zero_point, int64_t axis);

}  // namespace planish::onnx
