#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "planish/error.h"

namespace planish {

/// Those after `boolean` have ONNX's meaning, and take one byte an element. The integers among them fill it as i8 does.
enum class DType : uint8_t {
  f32,
  f16,
  bf16,
  f64,
  i8,
  i16,
  i32,
  i64,
  u8,
  u16,
  u32,
  u64,
  boolean,
  i4,
  u4,
  i2,
  u2,
  f8e4m3fn,
  f8e4m3fnuz,
  f8e5m2,
  f8e5m2fnuz,
  f8e8m0,
  f4e2m1
};

PLANISH_API size_t size_of(DType dtype);
PLANISH_API std::string_view name_of(DType dtype);

/// A dense row-major array. Copies share the memory.
class PLANISH_API Tensor {
 public:
  Tensor() = default;
  /// Allocates zeros.
  Tensor(DType dtype, std::vector<int64_t> shape);
  /// Wraps memory that `owner` keeps alive. `data` must be aligned to the size of an element.
  Tensor(DType dtype, std::vector<int64_t> shape, void* data, std::shared_ptr<const void> owner);

  DType dtype() const { return dtype_; }
  const std::vector<int64_t>& shape() const { return shape_; }
  int64_t size() const { return size_; }
  size_t bytes() const { return size_ * size_of(dtype_); }
  void* data() const { return data_; }

  /// The elements as T, which must be as wide as the dtype.
  template <class T>
  std::span<T> values() const {
    check_element_size(sizeof(T));
    return {static_cast<T*>(data_), static_cast<size_t>(size_)};
  }

  /// The same memory under another shape of equal size.
  Tensor reshaped(std::vector<int64_t> shape) const;

 private:
  void check_element_size(size_t bytes) const;

  DType dtype_ = DType::f32;
  std::vector<int64_t> shape_{0};
  int64_t size_ = 0;
  void* data_ = nullptr;
  std::shared_ptr<const void> owner_;
};

}  // namespace planish
