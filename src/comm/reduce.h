#pragma once

#include "comm/exchange.h"

namespace planish::comm {

/// Joins `count` elements of each part, in order, and rounds once. Integers wrap, and a NaN passes.
void reduce(Reduction reduction, DType dtype, std::span<const std::byte* const> parts, int64_t count, std::byte* to);

}  // namespace planish::comm
