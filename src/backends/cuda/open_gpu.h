#pragma once

#include <optional>

#include "backends/cuda/gpu.h"

namespace planish::cuda {

/// Loads the plug-in, once. Throws, with the cause and the versions, if there is no GPU that it can use.
/// A process uses one card: the first that is asked for, or else the first visible one, and under mpirun one for each
/// rank.
Gpu& open_gpu(std::optional<int> card = std::nullopt);

}  // namespace planish::cuda
