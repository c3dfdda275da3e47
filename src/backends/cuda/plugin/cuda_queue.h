#pragma once

#include "backends/cuda/gpu.h"

namespace planish::cuda {

std::unique_ptr<GpuQueue> make_cuda_queue();

}  // namespace planish::cuda
