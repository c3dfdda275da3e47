#include "extension/arrays.h"

#include <nanobind/stl/string.h>

#include <array>
#include <cstring>

#include "base/error.h"
#include "base/tensor.h"

namespace planish::python {
namespace {

namespace nb = nanobind;
using Code = nb::dlpack::dtype_code;
using InputArray = nb::ndarray<nb::ro, nb::c_contig, nb::device::cpu>;

constexpr std::array<std::pair<DType, Code>, 18> kCodes{{
    {DType::f32, Code::Float},
    {DType::f16, Code::Float},
    {DType::f64, Code::Float},
    {DType::bf16, Code::Bfloat},
    {DType::i8, Code::Int},
    {DType::i16, Code::Int},
    {DType::i32, Code::Int},
    {DType::i64, Code::Int},
    {DType::u8, Code::UInt},
    {DType::u16, Code::UInt},
    {DType::u32, Code::UInt},
    {DType::u64, Code::UInt},
    {DType::boolean, Code::Bool},
    {DType::f8e4m3fn, Code::Float8_E4M3FN},
    {DType::f8e4m3fnuz, Code::Float8_E4M3FNUZ},
    {DType::f8e5m2, Code::Float8_E5M2},
    {DType::f8e5m2fnuz, Code::Float8_E5M2FNUZ},
    {DType::f8e8m0, Code::Float8_E8M0FNU},
}};

nb::dlpack::dtype dlpack_type(const std::pair<DType, Code>& entry) {
  return {static_cast<uint8_t>(entry.second), static_cast<uint8_t>(8 * size_of(entry.first)), 1};
}

Tensor tensor_of(const std::string& name, nb::handle object) {
  const auto array = std::make_shared<InputArray>();
  const bool is_array = nb::try_cast(object, *array);
  const auto* entry = std::ranges::find(kCodes, array->dtype(), dlpack_type);
  if (!is_array || entry == kCodes.end())
    fail<UsageError>("'{}' must be an array of real numbers or booleans, in the CPU's memory.", name);
  std::vector<int64_t> shape(array->shape_ptr(), array->shape_ptr() + array->ndim());
  if (array->size() > 0 && reinterpret_cast<uintptr_t>(array->data()) % array->itemsize() == 0)
    return {entry->first, std::move(shape), const_cast<void*>(array->data()), array};
  Tensor aligned(entry->first, std::move(shape));
  if (aligned.bytes()) std::memcpy(aligned.data(), array->data(), aligned.bytes());
  return aligned;
}

}  // namespace

std::map<std::string, Tensor> tensors_of(const nb::dict& arrays) {
  std::map<std::string, Tensor> tensors;
  for (const auto [key, array] : arrays) {
    const auto name = nb::cast<std::string>(key);
    tensors[name] = tensor_of(name, array);
  }
  return tensors;
}

nb::object array_of(const Tensor& tensor) {
  if (tensor.dtype() == DType::bf16 || is_narrow(tensor.dtype()))
    return array_of(converted(tensor, is_float(tensor.dtype()) ? DType::f32 : DType::i8));
  const nb::capsule owner(new Tensor(tensor), [](void* held) noexcept { delete static_cast<Tensor*>(held); });
  const std::vector<size_t> shape(tensor.shape().begin(), tensor.shape().end());
  const auto* entry = std::ranges::find(kCodes, tensor.dtype(), &std::pair<DType, Code>::first);
  return nb::ndarray<nb::numpy>(tensor.data(), shape.size(), shape.data(), owner, nullptr, dlpack_type(*entry)).cast();
}

}  // namespace planish::python
