#include "backends/cuda/plugin/handles.h"

#include <algorithm>
#include <atomic>
#include <cstdio>

namespace planish::cuda {
namespace {

std::atomic<uint64_t> device_bytes;

std::string megabytes(size_t bytes) { return std::to_string((bytes + 999'999) / 1'000'000) + " MB"; }

}  // namespace

void check_status(int status, const char* action) {
  if (status == cudaSuccess) return;
  static_cast<void>(cudaGetLastError());  // or other libraries would take it for their own
  throw Error(std::string("CUDA failed while ") + action + ": " + cudaGetErrorString(static_cast<cudaError_t>(status)) +
              " (" + std::to_string(status) + "). Check the card with nvidia-smi, or use --backend cpu.");
}

void report_failure(int status, const char* action) noexcept {
  if (status != cudaSuccess && status != cudaErrorCudartUnloading)
    std::fprintf(stderr, "warning: CUDA failed while %s (%d)\n", action, status);
}

std::shared_ptr<std::byte> allocate_memory(size_t bytes, Queue::Memory kind) {
  const bool is_pinned = kind == Queue::Memory::pinned;
  void* memory = nullptr;
  bytes = std::max<size_t>(bytes, 1);  // a null pointer means an absent operand
  const cudaError_t status =
      is_pinned ? cudaHostAlloc(&memory, bytes, cudaHostAllocMapped) : cudaMalloc(&memory, bytes);
  if (status == cudaErrorMemoryAllocation) {
    static_cast<void>(cudaGetLastError());
    if (is_pinned) throw Error("out of memory: could not pin " + megabytes(bytes) + ". Use a smaller input.");
    size_t free = 0;
    size_t total = 0;
    check_status(cudaMemGetInfo(&free, &total), "asking for the free memory");
    throw Error("out of GPU memory: " + megabytes(bytes) + " more is needed, and " + megabytes(free) + " of " +
                megabytes(total) +
                " is free. Use a smaller input or context, or leave more layers to the CPU with "
                "--device-memory.");
  }
  check_status(status, "allocating memory");
  if (!is_pinned) device_bytes += bytes;
  return {static_cast<std::byte*>(memory), [is_pinned, bytes](std::byte* old) {
            if (!is_pinned) device_bytes -= bytes;
            const OnOwnCard card;
            report_failure(is_pinned ? cudaFreeHost(old) : cudaFree(old), "freeing memory");
          }};
}

uint64_t allocated_device_bytes() { return device_bytes; }

Owned<cudaStream_t> make_stream() {
  return {[](cudaStream_t* stream) {
            check_status(cudaStreamCreateWithFlags(stream, cudaStreamNonBlocking), "creating a stream");
          },
          cudaStreamDestroy};
}

}  // namespace planish::cuda
