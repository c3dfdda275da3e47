#pragma once

#include "backends/conformance/conformance.h"
#include "backends/cpu/cpu_backend.h"
#include "backends/cuda/cuda_backend.h"

// These tests load whichever plug-in the loader finds: the emulated one under ctest, and the real one in gpu-check.

namespace planish {

struct CudaOverCpu {
  explicit CudaOverCpu(const CudaSettings& settings = {}, ThreadPool& threads = test_threads())
      : cpu(threads), cuda(cpu, threads, settings) {}

  CpuBackend cpu;
  CudaBackend cuda;
};

/// For what only the CUDA back end promises.
class CudaConformance : public Conformance {};

}  // namespace planish
