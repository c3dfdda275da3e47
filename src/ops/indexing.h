#pragma once

#include <span>

#include "ir/dim.h"

namespace planish {

/// The shape of two operands under NumPy's broadcasting rules. Throws if they differ in a length other than 1.
Shape broadcast(const Shape& a, const Shape& b);

/// Which element of an operand of shape `from` lies at flat position `index` of the broadcast shape `to`.
int64_t broadcast_index(int64_t index, std::span<const int64_t> to, std::span<const int64_t> from);

/// A shape seen as [outer, length, inner] around one axis.
struct AxisSplit {
  int64_t outer = 1;
  int64_t length = 1;
  int64_t inner = 1;

  AxisSplit(std::span<const int64_t> shape, int64_t axis);
  int64_t at(int64_t outer_index, int64_t index, int64_t inner_index = 0) const {
    return (outer_index * length + index) * inner + inner_index;
  }
};

}  // namespace planish
