#pragma once

#include <numeric>
#include <span>
#include <utility>

#include "base/error.h"
#include "base/tensor.h"
#include "ir/dim.h"

namespace planish {

using Index = std::vector<int64_t>;

/// The shape of two operands under NumPy's broadcasting rules. Throws if they are sure not to fit.
Shape broadcast(const Shape& a, const Shape& b);

/// Which element of an operand of shape `from` lies at flat position `index` of the broadcast shape `to`.
int64_t broadcast_index(int64_t index, std::span<const int64_t> to, std::span<const int64_t> from);

/// In elements, for a dense tensor.
Index strides_of(std::span<const int64_t> shape);
/// The strides that read a tensor of shape `from` as if it were broadcast to `rank` axes.
Index broadcast_strides(std::span<const int64_t> from, size_t rank);

inline int64_t offset_of(const Index& index, const Index& strides) {
  return std::inner_product(index.begin(), index.end(), strides.begin(), int64_t{0});
}

/// Calls `body(index, flat position)` for each element of the shape, in order.
template <class Body>
void for_each_index(std::span<const int64_t> shape, const Body& body) {
  Index index(shape.size());
  for (int64_t flat = 0, count = element_count(shape); flat < count; ++flat) {
    if ((flat + 1) % (1 << 20) == 0) check_interrupt();
    body(std::as_const(index), flat);
    for (size_t axis = shape.size(); axis-- > 0; index[axis] = 0)
      if (++index[axis] < shape[axis]) break;
  }
}

void copy_elements(const TensorView& from, int64_t from_index, const TensorView& to, int64_t to_index, int64_t count);
/// Fills `to` from the elements of `from` that start at `first` and lie `strides` apart along each axis of `to`.
void copy_strided(const TensorView& from, int64_t first, const Index& strides, const TensorView& to);
Tensor broadcast_to(const TensorView& tensor, std::span<const int64_t> shape);

/// A shape seen as [outer, length, inner] around one axis. A line is one run along that axis.
struct AxisSplit {
  int64_t outer = 1;
  int64_t length = 1;
  int64_t inner = 1;

  AxisSplit(std::span<const int64_t> shape, int64_t axis);
  int64_t at(int64_t outer_index, int64_t index, int64_t inner_index = 0) const {
    return (outer_index * length + index) * inner + inner_index;
  }
  int64_t lines() const { return outer * inner; }
  int64_t in_line(int64_t line, int64_t index) const { return at(line / inner, index, line % inner); }
};

}  // namespace planish
