#pragma once

#include "convert/onnx/call.h"

namespace planish::onnx {

/// [batch, length, heads * size] to [batch, heads, length, size], and back.
Term split_heads(Term x, int64_t heads);
Term join_heads(Term x);
/// Each head of `x`, which is [batch, heads, ...], as often as makes `heads` of them.
Term repeated_heads(Term x, Term heads);
/// Turns the leading pairs of each head. The tables are [batch, length, pairs]; a pair lies side by side if
/// `alternates`.
Term rotated(Term x, Term cos, Term sin, bool alternates);

}  // namespace planish::onnx
