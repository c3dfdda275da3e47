#pragma once

#include <string>

#include "backends/cuda/jobs.h"

// All that the library and the CUDA plug-in know of each other. Failures are thrown as Error.

namespace planish::cuda {

struct GpuFacts {
  std::string name;
  int capability = 0;  ///< 90 for sm_90.
  int multiprocessors = 0;
  uint64_t memory = 0;

  bool has_bf16() const { return capability >= 80; }
  bool has_fp8() const { return capability >= 89; }
};

class GpuQueue : public Queue {
 public:
  /// On the compute stream.
  virtual void launch(const Job& job) = 0;
};

class Gpu : public Device {
 public:
  virtual const GpuFacts& facts() const = 0;
  virtual uint64_t free_memory() const = 0;
  /// By the plug-in, for any purpose.
  virtual uint64_t allocated_memory() const = 0;
  /// For weights, which belong to no queue. Not cleared.
  virtual std::shared_ptr<std::byte> allocate(size_t bytes) = 0;
  /// Returns when the bytes have arrived.
  virtual void upload(void* to, const void* from, size_t bytes) = 0;
  /// Why a ConvolutionJob cannot run, or nothing if it can.
  virtual std::string convolution_obstacle() = 0;
};

/// The plug-in's one symbol. `version` is the library's, and the Gpu lasts as long as the process.
using OpenGpu = Gpu*(const char* version);
inline constexpr const char* kOpenGpuSymbol = "planish_open_gpu";

}  // namespace planish::cuda
