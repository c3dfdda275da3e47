// The runtime's calls about the driver, the card and its memory.

#include <cuda.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <map>
#include <string>

#include "backends/cuda/emulated/machine.h"
#include "backends/cuda/plugin/vendor.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(start, bytes)
#define ASAN_UNPOISON_MEMORY_REGION(start, bytes)
#endif

namespace planish::cuda::emulated {
namespace {

/// It ends within 256 bytes of a page that may never be touched.
struct Allocation {
  size_t bytes;
  MemoryKind kind;
  std::span<std::byte> pages;
};

struct AllMemory {
  std::map<const std::byte*, Allocation> allocations;
  size_t on_device = 0;
  bool is_readable = false;
};

AllMemory& all_memory() {
  static auto* const memory = new AllMemory;
  return *memory;
}

thread_local int current_card = 0;
thread_local bool has_chosen_card = false;

size_t page_bytes() { return sysconf(_SC_PAGESIZE); }
size_t device_capacity() { return setting("MEMORY", int64_t{8} << 30); }
int driver_version() { return static_cast<int>(setting("DRIVER", CUDART_VERSION)); }

void protect(const Allocation& allocation) {
  const bool is_readable = allocation.kind == MemoryKind::pinned || all_memory().is_readable;
  mprotect(allocation.pages.data(), allocation.pages.size(), is_readable ? PROT_READ | PROT_WRITE : PROT_NONE);
}

cudaError_t allocate_as(MemoryKind kind, void** result, size_t bytes) {
  constexpr size_t kMostSpoilt = 1 << 20;
  const std::lock_guard lock(machine_mutex());
  if (is_capturing()) return cudaErrorStreamCaptureUnsupported;
  const size_t counted = kind == MemoryKind::device ? bytes : 0;
  if (counted > device_capacity() - all_memory().on_device) return cudaErrorMemoryAllocation;
  const size_t aligned = (bytes + 255) / 256 * 256;
  const size_t paged = (aligned + page_bytes() - 1) / page_bytes() * page_bytes();
  void* region = mmap(nullptr, paged + page_bytes(), PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (region == MAP_FAILED) return cudaErrorMemoryAllocation;
  mprotect(region, paged, PROT_READ | PROT_WRITE);
  const Allocation allocation{bytes, kind, {static_cast<std::byte*>(region), paged}};
  std::byte* start = allocation.pages.last(aligned).data();
  std::memset(start, 0xff, std::min(bytes, kMostSpoilt));
  ASAN_POISON_MEMORY_REGION(region, paged - aligned);
  ASAN_POISON_MEMORY_REGION(start + bytes, aligned - bytes);
  protect(allocation);
  all_memory().allocations.emplace(start, allocation);
  all_memory().on_device += counted;
  *result = start;
  return cudaSuccess;
}

// It does not wait for work that uses the memory, which CUDA does not promise either.
cudaError_t free_as(MemoryKind kind, void* start) {
  const std::lock_guard lock(machine_mutex());
  if (is_capturing()) return cudaErrorStreamCaptureUnsupported;
  const auto found = all_memory().allocations.find(static_cast<std::byte*>(start));
  if (found == all_memory().allocations.end() || found->second.kind != kind) return cudaErrorInvalidValue;
  const std::span<std::byte> pages = found->second.pages;
  ASAN_UNPOISON_MEMORY_REGION(pages.data(), pages.size());
  munmap(pages.data(), pages.size() + page_bytes());
  if (kind == MemoryKind::device) all_memory().on_device -= found->second.bytes;
  all_memory().allocations.erase(found);
  return cudaSuccess;
}

}  // namespace

int64_t setting(const char* name, int64_t otherwise) {
  const char* text = std::getenv((std::string("PLANISH_EMULATED_") + name).c_str());
  return text ? std::stoll(text) : otherwise;
}

int capability() {
  static const auto capability = static_cast<int>(setting("CAPABILITY", 90));
  return capability;
}

void stop(const char* reason) {
  std::fprintf(stderr, "emulated GPU: %s\n", reason);
  std::abort();
}

std::recursive_mutex& machine_mutex() {
  static std::recursive_mutex mutex;
  return mutex;
}

MemoryKind kind_of(const void* start, size_t bytes) {
  const std::lock_guard lock(machine_mutex());
  const auto* first = static_cast<const std::byte*>(start);
  const auto after = all_memory().allocations.upper_bound(first);
  if (after == all_memory().allocations.begin()) return MemoryKind::pageable;
  const auto& [base, allocation] = *std::prev(after);
  if (first > base + allocation.bytes) return MemoryKind::pageable;
  demand(first + bytes <= base + allocation.bytes, "a range runs past the end of its allocation");
  return allocation.kind;
}

void set_device_memory_readable(bool readable) {
  if (std::exchange(all_memory().is_readable, readable) == readable) return;
  for (const auto& [start, allocation] : all_memory().allocations) protect(allocation);
}

void check_arguments(std::span<const std::byte> bytes) {
  for (; bytes.size() >= sizeof(void*); bytes = bytes.subspan(sizeof(void*))) {
    std::byte* address = nullptr;
    std::memcpy(static_cast<void*>(&address), bytes.data(), sizeof address);
    const auto number = reinterpret_cast<uintptr_t>(address);
    // Heaps and stacks lie above 2^46. Below it is the sanitizer's shadow, which two sizes side by side may resemble.
    if (number >> 46 == 0 || kind_of(address, 0) != MemoryKind::pageable) continue;
    demand(msync(address - number % page_bytes(), 1, MS_ASYNC) != 0, "a kernel was given the host's memory");
  }
}

}  // namespace planish::cuda::emulated

namespace emulated = planish::cuda::emulated;

[[gnu::visibility("default")]] cudaError_t cudaMalloc(void** devPtr, size_t size) {
  return emulated::allocate_as(emulated::MemoryKind::device, devPtr, size);
}
cudaError_t cudaHostAlloc(void** pHost, size_t size, unsigned) {
  return emulated::allocate_as(emulated::MemoryKind::pinned, pHost, size);
}
[[gnu::visibility("default")]] cudaError_t cudaFree(void* devPtr) {
  return emulated::free_as(emulated::MemoryKind::device, devPtr);
}
cudaError_t cudaFreeHost(void* ptr) { return emulated::free_as(emulated::MemoryKind::pinned, ptr); }

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  const std::lock_guard lock(emulated::machine_mutex());
  *total = emulated::device_capacity();
  *free = *total - emulated::all_memory().on_device;
  return cudaSuccess;
}

cudaError_t cudaDriverGetVersion(int* driverVersion) {
  *driverVersion = emulated::driver_version();
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  if (emulated::driver_version() / 1000 < CUDART_VERSION / 1000) return cudaErrorInsufficientDriver;
  *count = static_cast<int>(emulated::setting("CARDS", 1));
  return *count ? cudaSuccess : cudaErrorNoDevice;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* prop, int device) {
  *prop = {.name = "Emulated GPU"};
  prop->uuid.bytes[0] = static_cast<char>(device);
  prop->major = emulated::capability() / 10;
  prop->minor = emulated::capability() % 10;
  prop->multiProcessorCount = 4;
  prop->totalGlobalMem = emulated::device_capacity();
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int* device) {
  *device = emulated::current_card;
  return cudaSuccess;
}
cudaError_t cudaSetDevice(int device) {
  if (device >= emulated::setting("CARDS", 1)) return cudaErrorInvalidDevice;
  static const int first_chosen = device;
  emulated::demand(device == first_chosen, "a context would be opened on a second card");
  emulated::current_card = device;
  emulated::has_chosen_card = true;
  return cudaSuccess;
}
[[gnu::visibility("default")]] CUresult cuCtxGetCurrent(CUcontext* pctx) {
  *pctx = emulated::has_chosen_card ? reinterpret_cast<CUcontext>(&emulated::current_card) : nullptr;
  return CUDA_SUCCESS;
}
cudaError_t cudaGetLastError() { return cudaSuccess; }
const char* cudaGetErrorString(cudaError_t) { return "an emulated error"; }
