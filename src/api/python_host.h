#pragma once

#include <string>

#include "base/error.h"

/// What the Python extension needs beyond include/planish. The two are shipped together, so this is no promise.
namespace planish::python_host {

/// Unlike interrupt(), this stops only the work of the calling thread. Returns the check before.
PLANISH_API StopCheck exchange_stop_check(StopCheck is_stopped) noexcept;

/// Names the interpreter that converts other frameworks' files.
PLANISH_API void set_python(std::string python);

}  // namespace planish::python_host
