#pragma once

#include <map>
#include <vector>

#include "backends/cuda/plugin/handles.h"

struct cudnnContext;

namespace planish::cuda {

/// cuDNN on one stream. It is no part of the CUDA toolkit, so it is loaded when it is first needed.
class Cudnn {
 public:
  /// Why it cannot be used, or nothing.
  static std::string obstacle();

  explicit Cudnn(cudaStream_t stream);
  void convolve(const ConvolutionJob& job);

 private:
  struct Plan;
  std::shared_ptr<const Plan> plan_for(const ConvolutionJob& job) const;

  Owned<cudnnContext*> handle_;
  std::shared_ptr<std::byte> workspace_;
  std::map<std::vector<int64_t>, std::shared_ptr<const Plan>> plans_;
};

}  // namespace planish::cuda
