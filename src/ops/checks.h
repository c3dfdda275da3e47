#pragma once

#include "base/error.h"
#include "ir/op.h"

namespace planish {

/// For shape rules. The graph adds the operator's name and its operands to the message.
inline void require(bool condition, const char* need) {
  if (!condition) fail("{}", need);
}

/// The length of the last axis of an f32 operand, which must be fixed.
inline int64_t float_width(const TensorType& type) {
  require(type.dtype == DType::f32, "operands must be f32");
  require(type.rank() > 0 && type.shape.back().known() > 0, "the last axis must have a fixed length");
  return *type.shape.back().known();
}

inline void require_vector(const TensorType* type, int64_t length) {
  if (type && (type->dtype != DType::f32 || type->shape != Shape{length})) fail("expected a vector of {} f32", length);
}

inline int64_t checked_axis(int64_t axis, int64_t rank) {
  require(axis >= -rank && axis < rank, "the axis is out of range");
  return axis < 0 ? axis + rank : axis;
}

inline bool agree_but_for_lengths(const TensorType& a, const TensorType& b) {
  return a.dtype == b.dtype && a.rank() == b.rank();
}

/// For two lengths that must be equal: the better known of them. Throws if they are sure to differ.
Dim same_length(const Dim& a, const Dim& b, const char* need);

Shape unknown_shape(int64_t rank);

/// What is known of each element of a short list of i64. Throws unless its length is fixed.
Integers listed(const TensorType& list);
/// The list's elements as distinct axes from 0, if they are known.
std::optional<std::vector<int64_t>> listed_axes(const TensorType& list, int64_t rank);
/// The one element of an i64 operand, if it is known.
std::optional<Dim> only_element(const TensorType& type);

/// The operand's elements, which must be known.
std::vector<double> known_numbers(const TensorType& type);

inline TensorType with_width(const TensorType& type, const Dim& width) {
  TensorType result{type.dtype, type.shape};
  result.shape.back() = width;
  return result;
}

}  // namespace planish
