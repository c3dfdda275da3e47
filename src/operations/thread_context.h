#pragma once

#include "backends/cpu/cpu_backend.h"
#include "backends/cuda/cuda_backend.h"
#include "runtime/workspace.h"

namespace planish::ops {

/// The back ends and workspaces that one thread's operations share. When that thread ends, the next takes them over.
class ThreadContext {
 public:
  static const std::shared_ptr<ThreadContext>& current();

  explicit ThreadContext(std::shared_ptr<ThreadPool> threads) : threads_(std::move(threads)), cpu_(*threads_) {}

  ThreadPool& threads() const { return *threads_; }
  Backend& backend(bool on_gpu);
  /// With `streams`, which are the caller's, it is a new one on those.
  std::shared_ptr<Workspace> workspace(bool on_gpu, const std::vector<void*>& streams);

 private:
  std::shared_ptr<ThreadPool> threads_;
  CpuBackend cpu_;
  std::optional<CudaBackend> cuda_;
  std::array<std::shared_ptr<Workspace>, 2> workspaces_;
};

}  // namespace planish::ops
