#pragma once

#include <nanobind/ndarray.h>

#include <map>
#include <string>

#include "planish/tensor.h"

namespace planish::python {

/// Shares the memory of each array in a dict by name, unless it is not contiguous.
std::map<std::string, Tensor> tensors_of(const nanobind::dict& arrays);

/// A NumPy array on the tensor's memory. Types that NumPy lacks become f32 or i8.
nanobind::object array_of(const Tensor& tensor);

}  // namespace planish::python
