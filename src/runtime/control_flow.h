#pragma once

#include "runtime/executor.h"

namespace planish {

/// Runs an If or a Loop. There is an executor for each of the operator's bodies.
std::vector<Tensor> run_control_flow(const Op& op, std::span<Executor> bodies, Views operands);

}  // namespace planish
