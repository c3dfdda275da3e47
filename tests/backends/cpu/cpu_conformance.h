#pragma once

#include "backends/conformance/conformance.h"
#include "backends/cpu/cpu_backend.h"
#include "backends/cpu/emulated.h"

namespace planish {

/// For what only the CPU promises, on each instruction set.
class CpuConformance : public Conformance {};

}  // namespace planish
