#pragma once

#include <memory>
#include <vector>

#include "base/tensor.h"
#include "ir/encoding.h"

namespace planish {

/// A constant's contents in the one layout that files hold. Rows are all axes but the last.
class EncodedTensor {
 public:
  /// Holds `tensor` as it is. f16 and bf16 count as encodings of f32.
  explicit EncodedTensor(const Tensor& tensor);
  /// `parts` are the codes and then each level's scales. Throws unless they fit the shape and the encoding.
  EncodedTensor(std::vector<int64_t> shape, Encoding encoding, std::vector<Tensor> parts);
  /// Parts of the right sizes, to be filled in.
  static EncodedTensor blank(const std::vector<int64_t>& shape, const Encoding& encoding);
  /// Parts that have sizes but no memory, for planning.
  static EncodedTensor without_data(const std::vector<int64_t>& shape, const Encoding& encoding);
  static uint64_t stored_bytes(const std::vector<int64_t>& shape, const Encoding& encoding);

  const std::vector<int64_t>& shape() const { return shape_; }
  int64_t columns() const { return TensorView(nullptr, DType::f32, shape_).columns(); }
  int64_t rows() const { return TensorView(nullptr, DType::f32, shape_).rows(); }
  int64_t size() const { return rows() * columns(); }
  /// The type of the numbers that it stands for.
  DType dtype() const { return encoding_.is_plain() ? codes().dtype() : DType::f32; }
  const Encoding& encoding() const { return encoding_; }
  const std::vector<Tensor>& parts() const { return parts_; }
  const Tensor& codes() const { return parts_[0]; }
  const Tensor& scales(size_t level) const { return parts_[1 + level]; }
  uint64_t bytes() const;

  void decode_row(int64_t row, float* out) const;
  Tensor decoded() const;
  /// Lets the system reclaim any mapped pages; see release_mapped().
  void release() const;

 private:
  std::vector<int64_t> shape_;
  Encoding encoding_;
  std::vector<Tensor> parts_;
};

using Constant = std::shared_ptr<const EncodedTensor>;

inline Constant make_constant(const Tensor& tensor) { return std::make_shared<const EncodedTensor>(tensor); }
/// Unlike make_constant(), this takes f16 and bf16 as the constant's own type.
inline Constant make_plain_constant(const Tensor& tensor) {
  return std::make_shared<const EncodedTensor>(tensor.shape(), Encoding{}, std::vector{tensor});
}

}  // namespace planish
