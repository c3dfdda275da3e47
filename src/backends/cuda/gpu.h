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
  int card = 0;  ///< Among the visible ones.
  std::array<char, 16> uuid{};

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
  /// Returns when a stream of another library's has done its work. Null is the default stream.
  virtual void wait_for(void* stream) = 0;

  /// Why NCCL cannot be used, or nothing.
  virtual std::string exchange_obstacle() = 0;
  /// One rank makes it, and all join with it.
  virtual std::string make_ticket() = 0;
  /// Waits for the other ranks, and gives what an ExchangeJob needs. That lasts as long as the process.
  virtual void* join(const std::string& ticket, int rank, int size) = 0;
};

/// The plug-in's one symbol. `version` is the library's, and the Gpu lasts as long as the process.
/// The first call chooses the card, counting round the visible ones.
using OpenGpu = Gpu*(const char* version, int card);
inline constexpr const char* kOpenGpuSymbol = "planish_open_gpu";

}  // namespace planish::cuda
