#include "ops/indexing.h"

#include "ops/checks.h"

namespace planish {

Shape broadcast(const Shape& a, const Shape& b) {
  if (a.size() < b.size()) return broadcast(b, a);
  Shape result = a;
  for (size_t axis = 0; axis < b.size(); ++axis) {
    Dim& dim = result[a.size() - b.size() + axis];
    if (dim == 1) dim = b[axis];
    require(b[axis] == dim || b[axis] == 1, "the shapes cannot be broadcast together");
  }
  return result;
}

int64_t broadcast_index(int64_t index, std::span<const int64_t> to, std::span<const int64_t> from) {
  int64_t result = 0;
  int64_t stride = 1;
  for (size_t back = 1; back <= from.size(); ++back) {
    const int64_t length = from[from.size() - back];
    if (length != 1) result += index % length * stride;
    index /= to[to.size() - back];
    stride *= length;
  }
  return result;
}

AxisSplit::AxisSplit(std::span<const int64_t> shape, int64_t axis) {
  axis = checked_axis(axis, std::ssize(shape));
  for (int64_t index = 0; index < std::ssize(shape); ++index)
    (index < axis ? outer : index == axis ? length : inner) *= shape[index];
}

}  // namespace planish
