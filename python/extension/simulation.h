#pragma once

#include <nanobind/nanobind.h>

namespace planish::python {

void define_simulation(nanobind::module_& module);

}  // namespace planish::python
