#include "ir/tensor_type.h"

#include "base/error.h"

namespace planish {

std::optional<int64_t> TensorType::integer_count() const {
  if (!may_list_integers(dtype, rank())) return std::nullopt;
  const std::optional<int64_t> count = shape.empty() ? 1 : shape[0].known();
  return count >= 0 && count <= kMaxIntegers ? count : std::nullopt;
}

std::string TensorType::text() const {
  return fmt::format("{}{}{}", name_of(dtype), text_of(shape), encoding.is_plain() ? "" : " as " + encoding.text());
}

TensorType type_of(const TensorView& tensor) {
  TensorType type{.dtype = tensor.dtype, .shape = {tensor.shape.begin(), tensor.shape.end()}, .elements = tensor.data};
  if (!tensor.data || !type.integer_count()) return type;
  std::vector<int64_t> values(tensor.size());
  convert_elements(tensor.data, tensor.dtype, values.data(), DType::i64, tensor.size());
  type.integers.assign(values.begin(), values.end());
  return type;
}

TensorType type_of(const EncodedTensor& tensor) {
  if (tensor.encoding().is_plain()) return type_of(TensorView(tensor.codes()));
  return {tensor.dtype(), {tensor.shape().begin(), tensor.shape().end()}, tensor.encoding()};
}

std::optional<std::vector<int64_t>> fixed_shape(const Shape& shape) {
  return fixed_integers({shape.begin(), shape.end()});
}

std::optional<std::vector<int64_t>> fixed_integers(const Integers& integers) {
  std::vector<int64_t> values;
  for (const std::optional<Dim>& integer : integers) {
    if (!integer || !integer->known()) return std::nullopt;
    values.push_back(*integer->known());
  }
  return values;
}

}  // namespace planish
