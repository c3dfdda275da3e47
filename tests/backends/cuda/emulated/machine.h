#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <functional>
#include <mutex>

// What the parts of the emulated GPU share.

namespace planish::cuda::emulated {

/// The variable PLANISH_EMULATED_<name>, or its default.
int64_t setting(const char* name, int64_t otherwise);
int capability();

/// For what would be undefined on a GPU.
[[noreturn]] void stop(const char* reason);
inline void demand(bool condition, const char* reason) {
  if (!condition) stop(reason);
}

/// Every call holds it.
std::recursive_mutex& machine_mutex();

enum class MemoryKind : uint8_t { pageable, pinned, device };
/// Stops the program if the range starts in an allocation and leaves it.
MemoryKind kind_of(const void* start, size_t bytes);
/// Device memory is readable only from when the device starts to work until the host has waited for it.
void set_device_memory_readable(bool readable);

cudaError_t submit(cudaStream_t stream, std::function<void()> work);
bool is_capturing();

void run_grid(dim3 grid, int threads, const std::function<void()>& kernel);

}  // namespace planish::cuda::emulated
