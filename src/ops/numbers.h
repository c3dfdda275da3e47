#pragma once

#include <vector>

#include "base/tensor.h"

// Reference kernels compute in one wide type for floats and one for integers, and round once, at the end.

namespace planish {

/// Holds any integer of 64 bits, with or without a sign.
__extension__ using Wide = __int128;

/// `Number` is double, Wide or int64_t.
template <class Number>
std::vector<Number> load(const TensorView& tensor) {
  if constexpr (std::is_same_v<Number, Wide>) {
    if (tensor.dtype == DType::u64) return {tensor.as<uint64_t>(), tensor.as<uint64_t>() + tensor.size()};
    const std::vector<int64_t> narrow = load<int64_t>(tensor);
    return {narrow.begin(), narrow.end()};
  } else {
    std::vector<Number> numbers(tensor.size());
    const DType dtype = std::is_same_v<Number, double> ? DType::f64 : DType::i64;
    convert_elements(tensor.data, tensor.dtype, numbers.data(), dtype, tensor.size());
    return numbers;
  }
}

inline void store(const std::vector<double>& numbers, const TensorView& tensor) {
  convert_elements(numbers.data(), DType::f64, tensor.data, tensor.dtype, tensor.size());
}

inline void store(const std::vector<Wide>& numbers, const TensorView& tensor) {
  const std::vector<int64_t> wrapped(numbers.begin(), numbers.end());
  convert_elements(wrapped.data(), DType::i64, tensor.data, tensor.dtype, tensor.size());
}

/// Calls `body` with a zero of the type that computes for `dtype`.
template <class Body>
void with_numbers(DType dtype, const Body& body) {
  if (is_float(dtype))
    body(double{});
  else
    body(Wide{});
}

inline double times(double a, double b) { return a * b; }
/// Wraps to 64 bits, so that no run of products can overflow.
inline Wide times(Wide a, Wide b) { return static_cast<int64_t>(static_cast<uint64_t>(a) * static_cast<uint64_t>(b)); }

}  // namespace planish
