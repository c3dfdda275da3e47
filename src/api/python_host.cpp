#include "api/python_host.h"

#include "convert/foreign.h"

namespace planish::python_host {

StopCheck exchange_stop_check(StopCheck is_stopped) noexcept { return planish::exchange_stop_check(is_stopped); }

void set_python(std::string python) { set_converter_python(std::move(python)); }

}  // namespace planish::python_host
