#pragma once

#include "api/engine.h"
#include "eval/timing.h"

namespace planish {

/// The relative difference between the logits of the kernels that the workload runs and of other ones. Throws if it is
/// more than rounding explains.
double checked_output_error(Engine& engine, const Workload& workload);

}  // namespace planish
