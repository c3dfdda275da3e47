#pragma once

#include <nanobind/nanobind.h>

namespace planish::python {

/// What planish.ops is built on.
void define_operations(nanobind::module_& module);

}  // namespace planish::python
