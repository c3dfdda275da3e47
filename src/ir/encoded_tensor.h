#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "base/tensor.h"
#include "ir/encoding.h"

namespace planish {

class EncodedTensor;
using Constant = std::shared_ptr<const EncodedTensor>;

struct PartType {
  DType dtype;
  std::vector<int64_t> shape;
};

/// A constant's contents in the one layout that files hold. Rows are all axes but the last.
class EncodedTensor {
 public:
  /// Writes the listed rows, in that order, into a blank tensor. Several threads may call it at once.
  using RowFiller = std::function<void(std::span<const int64_t> rows, const EncodedTensor& blank)>;

  /// Holds `tensor` as it is. f16 and bf16 count as encodings of f32.
  explicit EncodedTensor(const Tensor& tensor);
  /// `parts` are the codes and then each of the encoding's levels, or a VptqMatrix's. Throws unless they fit the shape
  /// and the encoding.
  EncodedTensor(std::vector<int64_t> shape, Encoding encoding, std::vector<Tensor> parts);
  /// Parts of the right sizes, to be filled in.
  static EncodedTensor blank(const std::vector<int64_t>& shape, const Encoding& encoding);
  /// Parts that have sizes but no memory, for planning.
  static EncodedTensor without_data(const std::vector<int64_t>& shape, const Encoding& encoding);
  /// Packed codes that stay in another format's layout, in the mapped `sources`, and are rearranged as they are read,
  /// so that no third copy lies between the file and a back end. Its parts have no memory: see stored().
  static Constant deferred(const std::vector<int64_t>& shape, const Encoding& encoding, RowFiller fill,
                           std::vector<Tensor> sources);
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
  /// Zero points and offsets are numbered on after the scales.
  const Tensor& scales(size_t level) const { return parts_[1 + level]; }
  uint64_t bytes() const;

  // These two give floats where they would cut through VPTQ's vectors.
  /// A matrix of some of the rows, in the same encoding. It shares the memory.
  Constant row_range(int64_t first, int64_t count) const;
  /// A matrix of the listed rows, in the same encoding.
  Constant picked_rows(std::vector<int64_t> rows) const;
  /// The same rows under other leading axes.
  Constant reshaped(const std::vector<int64_t>& shape) const;
  /// The same, with parts that can be read even if it was deferred.
  EncodedTensor stored() const;

  /// A row of packed codes as they are stored, one in each byte. Not for VPTQ or a deferred tensor. The sums of an
  /// OverlapCode are read as integer codes, and cannot be written.
  void read_codes(int64_t row, uint8_t* codes) const;
  void write_codes(int64_t row, const uint8_t* codes) const;
  void decode_row(int64_t row, float* out) const;
  Tensor decoded() const;
  /// Lets the system reclaim any mapped pages; see release_mapped().
  void release() const;

 private:
  void copy_rows(std::span<const int64_t> rows, const EncodedTensor& blank) const;

  std::vector<int64_t> shape_;
  Encoding encoding_;
  std::vector<Tensor> parts_;
  // Only if it is deferred. Copies share the filler, which may hold long lists.
  std::shared_ptr<const RowFiller> fill_;
  std::vector<Tensor> sources_;
};

inline Constant make_constant(const Tensor& tensor) { return std::make_shared<const EncodedTensor>(tensor); }
/// Unlike make_constant(), this takes f16 and bf16 as the constant's own type.
inline Constant make_plain_constant(const Tensor& tensor) {
  return std::make_shared<const EncodedTensor>(tensor.shape(), Encoding{}, std::vector{tensor});
}

}  // namespace planish
