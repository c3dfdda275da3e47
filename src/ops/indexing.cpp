#include "ops/indexing.h"

#include <cstring>

#include "ops/checks.h"

namespace planish {
namespace {

template <class Element>
void copy_spaced(const TensorView& from, int64_t first, int64_t stride, void* to, int64_t count) {
  for (int64_t i = 0; i < count; ++i)
    std::memcpy(static_cast<Element*>(to) + i, from.as<Element>() + first + i * stride, sizeof(Element));
}

}  // namespace

Shape broadcast(const Shape& a, const Shape& b) {
  if (a.size() < b.size()) return broadcast(b, a);
  Shape result = a;
  for (size_t axis = 0; axis < b.size(); ++axis) {
    Dim& dim = result[a.size() - b.size() + axis];
    if (b[axis] == dim || b[axis] == 1) continue;
    if (dim == 1)
      dim = b[axis];
    else if (dim.known() || b[axis].known())
      dim = same_length(dim, b[axis], "the shapes cannot be broadcast together");
    else
      dim = Dim::unknown();  // either may turn out to be 1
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

Index strides_of(std::span<const int64_t> shape) {
  Index strides(shape.size(), 1);
  for (size_t axis = shape.size(); axis-- > 1;) strides[axis - 1] = strides[axis] * shape[axis];
  return strides;
}

Index broadcast_strides(std::span<const int64_t> from, size_t rank) {
  Index strides = strides_of(from);
  for (size_t axis = 0; axis < from.size(); ++axis) strides[axis] *= from[axis] != 1;
  strides.insert(strides.begin(), rank - from.size(), 0);
  return strides;
}

void copy_elements(const TensorView& from, int64_t from_index, const TensorView& to, int64_t to_index, int64_t count) {
  const size_t width = size_of(to.dtype);
  std::memcpy(to.as<std::byte>() + to_index * width, from.as<std::byte>() + from_index * width, count * width);
}

void copy_strided(const TensorView& from, int64_t first, const Index& strides, const TensorView& to) {
  if (to.shape.empty()) return copy_elements(from, first, to, 0, 1);
  const size_t width = size_of(to.dtype);
  const auto copy_row = width == 1   ? copy_spaced<uint8_t>
                        : width == 2 ? copy_spaced<uint16_t>
                        : width == 4 ? copy_spaced<uint32_t>
                                     : copy_spaced<uint64_t>;
  for_each_index(to.shape.first(to.shape.size() - 1), [&](const Index& index, int64_t row) {
    const int64_t start = first + offset_of(index, strides);
    if (strides.back() == 1) return copy_elements(from, start, to, row * to.columns(), to.columns());
    copy_row(from, start, strides.back(), to.as<std::byte>() + row * to.columns() * width, to.columns());
  });
}

Tensor broadcast_to(const TensorView& tensor, std::span<const int64_t> shape) {
  Tensor result(tensor.dtype, {shape.begin(), shape.end()});
  copy_strided(tensor, 0, broadcast_strides(tensor.shape, shape.size()), TensorView(result));
  return result;
}

AxisSplit::AxisSplit(std::span<const int64_t> shape, int64_t axis) {
  axis = checked_axis(axis, std::ssize(shape));
  for (int64_t index = 0; index < std::ssize(shape); ++index)
    (index < axis ? outer : index == axis ? length : inner) *= shape[index];
}

}  // namespace planish
