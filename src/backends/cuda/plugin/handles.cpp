#include "backends/cuda/plugin/handles.h"

#include <cuda.h>

#include <algorithm>
#include <atomic>
#include <cstdio>

#include "backends/cuda/plugin/optional_library.h"

namespace planish::cuda {
namespace {

std::atomic<uint64_t> device_bytes;

std::string megabytes(size_t bytes) { return std::to_string((bytes + 999'999) / 1'000'000) + " MB"; }

const OptionalLibrary& driver_library() {
  static const OptionalLibrary library{PLANISH_DRIVER_LIBRARY, "the NVIDIA driver"};
  return library;
}

bool thread_has_context() {
  CUcontext context = nullptr;
  return PLANISH_FUNCTION_OF(driver_library(), cuCtxGetCurrent)(&context) == CUDA_SUCCESS && context;
}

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

// A thread that has chosen nothing reports card 0. Going back there would open a context on it, which takes hundreds of
// megabytes from another rank, or is refused.
OnOwnCard::OnOwnCard() noexcept {
  int current = 0;
  report_failure(cudaGetDevice(&current), "asking for the current card");
  if (current == own_card) return;
  if (thread_has_context()) restored_card_ = current;
  report_failure(cudaSetDevice(own_card), "choosing the card");
}

OnOwnCard::~OnOwnCard() {
  if (restored_card_) report_failure(cudaSetDevice(*restored_card_), "restoring the current card");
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
