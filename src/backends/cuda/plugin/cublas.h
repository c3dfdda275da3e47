#pragma once

#include <cublasLt.h>

#include "backends/cuda/plugin/handles.h"

namespace planish::cuda {

/// cuBLASLt on one stream.
class Cublas {
 public:
  explicit Cublas(cudaStream_t stream);
  void multiply(const GemmJob& job);

 private:
  cudaStream_t stream_;
  Owned<cublasLtHandle_t> handle_;
  std::shared_ptr<std::byte> workspace_;
};

}  // namespace planish::cuda
