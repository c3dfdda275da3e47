#pragma once

#include <algorithm>
#include <span>
#include <string>
#include <vector>

#include "base/dtype.h"
#include "planish/tensor.h"

namespace planish {

/// Far above any real tensor, and low enough that sizes in bits cannot overflow.
inline constexpr int64_t kMaxElements = int64_t{1} << 48;

constexpr int64_t ceil_div(int64_t value, int64_t divisor) { return (value + divisor - 1) / divisor; }
constexpr int64_t round_up(int64_t value, int64_t multiple) { return ceil_div(value, multiple) * multiple; }

/// Throws if a dimension is negative or the non-zero ones multiply to more than kMaxElements.
int64_t element_count(std::span<const int64_t> shape);

/// "[2, 3]"
std::string shape_text(std::span<const int64_t> shape);

/// `tensor` itself if it has that dtype already.
Tensor converted(const Tensor& tensor, DType dtype);

template <class T>
Tensor make_tensor(DType dtype, std::vector<int64_t> shape, const std::vector<T>& values) {
  Tensor tensor(dtype, {static_cast<int64_t>(values.size())});
  std::copy(values.begin(), values.end(), tensor.values<T>().begin());
  return tensor.reshaped(std::move(shape));
}

/// What a kernel sees of a tensor. It owns nothing, so binding one allocates nothing.
struct TensorView {
  void* data = nullptr;
  DType dtype = DType::f32;
  std::span<const int64_t> shape;

  TensorView() = default;
  TensorView(void* elements, DType type, std::span<const int64_t> dims) : data(elements), dtype(type), shape(dims) {}
  explicit TensorView(const Tensor& tensor) : TensorView(tensor.data(), tensor.dtype(), tensor.shape()) {}

  template <class T>
  T* as() const {
    return static_cast<T*>(data);
  }
  /// The length of the last axis, and the product of the others.
  int64_t columns() const { return shape.empty() ? 1 : shape.back(); }
  int64_t rows() const {
    int64_t count = 1;
    for (size_t axis = 0; axis + 1 < shape.size(); ++axis) count *= shape[axis];
    return count;
  }
  int64_t size() const { return rows() * columns(); }
  size_t bytes() const { return size() * size_of(dtype); }
  Tensor copy() const;
};

}  // namespace planish
