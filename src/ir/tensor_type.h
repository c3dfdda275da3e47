#pragma once

#include "base/tensor.h"
#include "ir/dim.h"
#include "ir/encoded_tensor.h"

namespace planish {

/// The elements of a short list of integers or truth values, where they are known in terms of the graph's sizes.
using Integers = std::vector<std::optional<Dim>>;

struct TensorType {
  static constexpr int64_t kMaxRank = 32;
  static constexpr int64_t kMaxIntegers = 2 * kMaxRank;

  DType dtype = DType::f32;
  Shape shape;
  Encoding encoding;
  // What shape rules may know of the contents. Neither is part of the type's identity.
  Integers integers;               ///< Empty if nothing is known.
  const void* elements = nullptr;  ///< Of a plain constant, and as the graph runs if the operator's traits ask.

  int64_t rank() const { return static_cast<int64_t>(shape.size()); }
  static bool may_list_integers(DType type, int64_t axes) {
    return axes <= 1 && (type == DType::i64 || type == DType::i32 || type == DType::boolean);
  }
  /// The length, if this is a scalar or a short vector of i32, i64 or bool.
  std::optional<int64_t> integer_count() const;
  /// "f32[batch, 64]", with the encoding if there is one.
  std::string text() const;
  bool operator==(const TensorType& other) const {
    return dtype == other.dtype && shape == other.shape && encoding == other.encoding;
  }
};

/// These keep a pointer to the elements.
TensorType type_of(const TensorView& tensor);
TensorType type_of(const EncodedTensor& tensor);

/// Nothing if any is a symbol, or absent.
std::optional<std::vector<int64_t>> fixed_shape(const Shape& shape);
std::optional<std::vector<int64_t>> fixed_integers(const Integers& integers);

}  // namespace planish
