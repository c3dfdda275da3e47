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

template <class AnyArray>
bool is_dense(const AnyArray& array) {
  int64_t stride = 1;
  for (size_t axis = array.ndim(); array.size() > 0 && axis-- > 0; stride *= static_cast<int64_t>(array.shape(axis)))
    if (array.shape(axis) > 1 && array.stride(axis) != stride) return false;
  return reinterpret_cast<uintptr_t>(array.data()) % array.itemsize() == 0;
}

template <class AnyArray>
void copy_densely(const AnyArray& array, size_t axis, const std::byte* from, std::byte*& to) {
  const auto width = static_cast<int64_t>(array.itemsize());
  if (axis == array.ndim() || (axis + 1 == array.ndim() && array.stride(axis) == 1)) {
    to = std::copy_n(from, axis == array.ndim() ? width : width * array.shape(axis), to);
    return;
  }
  for (size_t index = 0; index < array.shape(axis); ++index, from += array.stride(axis) * width)
    copy_densely(array, axis + 1, from, to);
}

template <class... Access>
std::optional<ops::Array> shared_as(nb::handle object) {
  const auto array = std::make_shared<nb::ndarray<Access...>>();
  if (!nb::try_cast(object, *array, false) || !array->is_valid()) return std::nullopt;
  const auto* entry = std::ranges::find(kCodes, array->dtype(), dlpack_type);
  const bool is_on_gpu = array->device_type() == nb::device::cuda::value;
  const bool is_on_host =
      array->device_type() == nb::device::cpu::value || array->device_type() == nb::device::cuda_host::value;
  if (entry == kCodes.end() || !(is_on_gpu || is_on_host)) return std::nullopt;
  std::vector<int64_t> shape(array->shape_ptr(), array->shape_ptr() + array->ndim());
  const int gpu = is_on_gpu ? array->device_id() : ops::Array::kHost;
  if (is_dense(*array))
    return {{{entry->first, std::move(shape), const_cast<void*>(array->data()), array}, gpu, sizeof...(Access) > 0}};
  if (is_on_gpu) return {{{entry->first, std::move(shape), nullptr, nullptr}, gpu, true}};
  const Tensor copy(entry->first, std::move(shape));
  auto* next = static_cast<std::byte*>(copy.data());
  copy_densely(*array, 0, static_cast<const std::byte*>(array->data()), next);
  return {{copy, gpu, true}};
}

template <class... Framework>
nb::object wrapped(const Tensor& tensor, int gpu) {
  const nb::capsule owner(new Tensor(tensor), [](void* held) noexcept { delete static_cast<Tensor*>(held); });
  const std::vector<size_t> shape(tensor.shape().begin(), tensor.shape().end());
  const auto* entry = std::ranges::find(kCodes, tensor.dtype(), &std::pair<DType, Code>::first);
  return nb::ndarray<Framework...>(tensor.data(), shape.size(), shape.data(), owner, nullptr, dlpack_type(*entry),
                                   gpu < 0 ? nb::device::cpu::value : nb::device::cuda::value, std::max(gpu, 0))
      .cast();
}

}  // namespace

std::optional<ops::Array> shared_array_of(nb::handle object) {
  std::optional<ops::Array> array = shared_as<>(object);
  return array ? array : shared_as<nb::ro>(object);
}

nb::object dlpack_of(const ops::Array& array, bool as_capsule) {
  return as_capsule ? wrapped<>(array.tensor, array.gpu) : wrapped<nb::array_api>(array.tensor, array.gpu);
}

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
  return wrapped<nb::numpy>(tensor, ops::Array::kHost);
}

}  // namespace planish::python
