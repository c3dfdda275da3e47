#include "base/memory.h"

#include <malloc.h>
#include <sys/mman.h>

#include <atomic>
#include <cstdlib>
#include <cstring>

#include "base/error.h"
#include "base/system.h"
#include "base/tensor.h"
#include "base/units.h"

namespace planish {
namespace {

constexpr size_t kHugePage = size_t{2} << 20;

std::atomic<uint64_t> bytes_in_use;

[[noreturn]] void fail_allocation(size_t bytes) {
  fail("out of memory: could not allocate {}. Close other programs, or use a smaller model or context.",
       bytes_text(bytes));
}

}  // namespace

void require_memory(uint64_t bytes) {
  static const uint64_t limit = memory_limit();
  const uint64_t used = bytes_in_use;
  if (bytes > limit || used > limit - bytes)
    fail(
        "out of memory: {} more is needed, with {} of this machine's {} in use. Use a smaller model, input or context.",
        bytes_text(bytes), bytes_text(used), bytes_text(limit));
}

std::shared_ptr<std::byte> allocate(size_t bytes, Pages pages) {
  const size_t counted = pages == Pages::sparse ? 0 : bytes;
  require_memory(counted);
  if (bytes < kHugePage && pages == Pages::huge) {
    const size_t padded = round_up(bytes + 1, kCacheLine);
    void* memory = std::aligned_alloc(kCacheLine, padded);
    if (!memory) fail_allocation(bytes);
    bytes_in_use += counted;
    return {static_cast<std::byte*>(std::memset(memory, 0, padded)), [counted](std::byte* block) {
              std::free(block);
              bytes_in_use -= counted;
            }};
  }
  const size_t mapped = bytes + kHugePage;
  const int flags = MAP_PRIVATE | MAP_ANONYMOUS | (pages == Pages::sparse ? MAP_NORESERVE : 0);
  void* region = mmap(nullptr, mapped, PROT_READ | PROT_WRITE, flags, -1, 0);
  if (region == MAP_FAILED) fail_allocation(bytes);
  std::byte* start = static_cast<std::byte*>(region) + (-reinterpret_cast<uintptr_t>(region) & (kHugePage - 1));
  // The tail keeps small pages, so a block never holds more than it was asked for.
  madvise(start, bytes, pages == Pages::huge ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
  bytes_in_use += counted;
  return {start, [region, mapped, counted](std::byte*) {
            munmap(region, mapped);
            bytes_in_use -= counted;
          }};
}

std::shared_ptr<std::byte> allocate_uncleared(size_t bytes) {
  require_memory(bytes);
  void* memory = std::aligned_alloc(kCacheLine, round_up(bytes + 1, kCacheLine));
  if (!memory) fail_allocation(bytes);
  return {static_cast<std::byte*>(memory), std::free};
}

void trim_heap() {
#ifdef __GLIBC__
  malloc_trim(0);
#endif
}

}  // namespace planish
