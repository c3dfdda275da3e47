#include "base/tensor.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/error.h"
#include "base/memory.h"

namespace planish {

int64_t element_count(std::span<const int64_t> shape) {
  int64_t count = 1;
  for (const int64_t dim : shape) {
    if (dim < 0 || dim > kMaxElements / count) fail("the shape {} is negative or too large", shape_text(shape));
    count *= std::max<int64_t>(dim, 1);
  }
  return std::ranges::count(shape, 0) ? 0 : count;
}

std::string shape_text(std::span<const int64_t> shape) { return fmt::format("[{}]", fmt::join(shape, ", ")); }

Tensor::Tensor(DType dtype, std::vector<int64_t> shape)
    : dtype_(dtype), shape_(std::move(shape)), size_(element_count(shape_)) {
  auto memory = allocate(bytes());
  data_ = memory.get();
  owner_ = std::move(memory);
}

Tensor::Tensor(DType dtype, std::vector<int64_t> shape, void* data, std::shared_ptr<const void> owner)
    : dtype_(dtype), shape_(std::move(shape)), size_(element_count(shape_)), data_(data), owner_(std::move(owner)) {}

Tensor Tensor::reshaped(std::vector<int64_t> shape) const {
  if (element_count(shape) != size_) fail("cannot reshape {} to {}", shape_text(shape_), shape_text(shape));
  return {dtype_, std::move(shape), data_, owner_};
}

void Tensor::check_element_size(size_t bytes) const {
  if (bytes != size_of(dtype_)) fail("cannot read a tensor of {} as elements of {} bytes", name_of(dtype_), bytes);
}

Tensor converted(const Tensor& tensor, DType dtype) {
  if (tensor.dtype() == dtype) return tensor;
  Tensor result(dtype, tensor.shape());
  convert_elements(tensor.data(), tensor.dtype(), result.data(), dtype, tensor.size());
  return result;
}

Tensor TensorView::copy() const {
  Tensor result(dtype, {shape.begin(), shape.end()});
  convert_elements(data, dtype, result.data(), dtype, size());
  return result;
}

}  // namespace planish
