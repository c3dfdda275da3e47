#pragma once

#include <nanobind/ndarray.h>

#include <map>
#include <optional>
#include <string>

#include "planish/ops.h"

namespace planish::python {

/// Shares the memory of each array in a dict by name, unless it is not contiguous.
std::map<std::string, Tensor> tensors_of(const nanobind::dict& arrays);

/// A NumPy array on the tensor's memory. Types that NumPy lacks become f32 or i8.
nanobind::object array_of(const Tensor& tensor);

/// Takes anything with DLPack or the buffer protocol, on the host or a CUDA device. One that is not contiguous is
/// copied on the host, and has no data on a GPU. Nothing if it is no such array.
std::optional<ops::Array> shared_array_of(nanobind::handle object);

/// On the same memory: a DLPack capsule or, unless `as_capsule`, an object that gives one.
nanobind::object dlpack_of(const ops::Array& array, bool as_capsule);

}  // namespace planish::python
