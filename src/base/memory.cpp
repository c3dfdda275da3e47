#include "base/memory.h"

#include <malloc.h>
#include <sys/mman.h>

#include <cstdlib>
#include <cstring>

#include "base/error.h"
#include "base/tensor.h"
#include "base/units.h"

namespace planish {
namespace {

constexpr size_t kCacheLine = 64;
constexpr size_t kHugePage = size_t{2} << 20;

[[noreturn]] void fail_allocation(size_t bytes) {
  fail("out of memory: could not allocate {}. Close other programs, or use a smaller model or context.",
       bytes_text(bytes));
}

}  // namespace

std::shared_ptr<std::byte> allocate(size_t bytes, Pages pages) {
  if (bytes < kHugePage && pages == Pages::huge) {
    const size_t padded = round_up(bytes + 1, kCacheLine);
    void* memory = std::aligned_alloc(kCacheLine, padded);
    if (!memory) fail_allocation(bytes);
    return {static_cast<std::byte*>(std::memset(memory, 0, padded)), [](std::byte* block) { std::free(block); }};
  }
  const size_t mapped = bytes + kHugePage;
  const int flags = MAP_PRIVATE | MAP_ANONYMOUS | (pages == Pages::sparse ? MAP_NORESERVE : 0);
  void* region = mmap(nullptr, mapped, PROT_READ | PROT_WRITE, flags, -1, 0);
  if (region == MAP_FAILED) fail_allocation(bytes);
  std::byte* start = static_cast<std::byte*>(region) + (-reinterpret_cast<uintptr_t>(region) & (kHugePage - 1));
  // The tail keeps small pages, so a block never holds more than it was asked for.
  madvise(start, bytes, pages == Pages::huge ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
  return {start, [region, mapped](std::byte*) { munmap(region, mapped); }};
}

void trim_heap() {
#ifdef __GLIBC__
  malloc_trim(0);
#endif
}

}  // namespace planish
