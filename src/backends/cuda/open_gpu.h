#pragma once

#include "backends/cuda/gpu.h"

namespace planish::cuda {

/// Loads the plug-in, once. Throws, with the cause and the versions, if there is no GPU that it can use.
Gpu& open_gpu();

}  // namespace planish::cuda
