#include "ir/encoded_tensor.h"

#include "base/error.h"
#include "base/file.h"
#include "ir/code_packing.h"

namespace planish {
namespace {

struct PartType {
  DType dtype;
  std::vector<int64_t> shape;
};

std::vector<PartType> part_types(const std::vector<int64_t>& shape, const Encoding& encoding, DType plain_dtype) {
  element_count(shape);  // refuses sizes that would overflow below
  if (encoding.is_plain()) return {{plain_dtype, shape}};
  if (!encoding.is_integer()) return {{encoding.float_type(), shape}};
  const TensorView whole(nullptr, DType::f32, shape);
  std::vector<PartType> types{{DType::u32, {whole.rows(), ceil_div(whole.columns(), kCodesPerPack) * encoding.bits}}};
  for (const ScaleLevel& level : encoding.scales)
    types.push_back({level.dtype, {whole.rows(), level.count(whole.columns())}});
  return types;
}

void read_as_floats(const Tensor& tensor, int64_t first, int64_t count, float* out) {
  const std::byte* start = static_cast<const std::byte*>(tensor.data()) + first * size_of(tensor.dtype());
  convert_elements(start, tensor.dtype(), out, DType::f32, count);
}

}  // namespace

EncodedTensor::EncodedTensor(const Tensor& tensor)
    : shape_(tensor.shape()), encoding_(Encoding::floats(tensor.dtype())), parts_{tensor} {}

EncodedTensor::EncodedTensor(std::vector<int64_t> shape, Encoding encoding, std::vector<Tensor> parts)
    : shape_(std::move(shape)), encoding_(std::move(encoding)), parts_(std::move(parts)) {
  const auto fits = [](const Tensor& part, const PartType& type) {
    return part.dtype() == type.dtype && part.shape() == type.shape;
  };
  if (parts_.empty() || !std::ranges::equal(parts_, part_types(shape_, encoding_, codes().dtype()), fits))
    fail("the stored data does not fit a tensor of shape {} in {}", shape_text(shape_), encoding_.text());
}

EncodedTensor EncodedTensor::blank(const std::vector<int64_t>& shape, const Encoding& encoding) {
  std::vector<Tensor> parts;
  for (const PartType& type : part_types(shape, encoding, DType::f32)) parts.emplace_back(type.dtype, type.shape);
  return {shape, encoding, std::move(parts)};
}

EncodedTensor EncodedTensor::without_data(const std::vector<int64_t>& shape, const Encoding& encoding) {
  std::vector<Tensor> parts;
  for (const PartType& type : part_types(shape, encoding, DType::f32))
    parts.emplace_back(type.dtype, type.shape, nullptr, nullptr);
  return {shape, encoding, std::move(parts)};
}

uint64_t EncodedTensor::stored_bytes(const std::vector<int64_t>& shape, const Encoding& encoding) {
  uint64_t total = 0;
  for (const PartType& type : part_types(shape, encoding, DType::f32))
    total += element_count(type.shape) * size_of(type.dtype);
  return total;
}

uint64_t EncodedTensor::bytes() const {
  uint64_t total = 0;
  for (const Tensor& part : parts_) total += part.bytes();
  return total;
}

void EncodedTensor::decode_row(int64_t row, float* out) const {
  const int64_t width = columns();
  if (!encoding_.is_integer()) return read_as_floats(codes(), row * width, width, out);

  const int bits = encoding_.bits;
  const uint32_t* words = codes().values<uint32_t>().data() + row * codes().shape()[1];
  for (int64_t first = 0; first < width; first += 4) {
    const uint32_t quad = code_quad(words + first / kCodesPerPack * bits, bits, first % kCodesPerPack / 4);
    for (int i = 0; i < 4 && first + i < width; ++i) out[first + i] = static_cast<float>(code_in_quad(quad, bits, i));
  }
  for (size_t index = 0; index < encoding_.scales.size(); ++index) {
    const ScaleLevel& level = encoding_.scales[index];
    const int64_t count = level.count(width);
    const int64_t span = level.group ? level.group : width;
    for (int64_t group = 0; group < count; ++group) {
      float scale = 0;
      read_as_floats(scales(index), row * count + group, 1, &scale);
      for (int64_t column = group * span; column < std::min(width, (group + 1) * span); ++column) out[column] *= scale;
    }
  }
}

Tensor EncodedTensor::decoded() const {
  if (!encoding_.is_integer()) return converted(codes(), dtype());
  Tensor result(DType::f32, shape_);
  for (int64_t row = 0; row < rows(); ++row) decode_row(row, result.values<float>().data() + row * columns());
  return result;
}

void EncodedTensor::release() const {
  for (const Tensor& part : parts_) release_mapped(part.data(), part.bytes());
}

}  // namespace planish
