#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

namespace planish {

enum class Pages {
  huge,    ///< For memory that will all be used: large blocks get huge pages where the system allows.
  sparse,  ///< Address space only: a small page becomes resident when it is first written.
};

/// Throws unless that much fits within memory_limit(), beside the blocks from allocate() that are not sparse.
void require_memory(uint64_t bytes);

/// Zeroed memory aligned to a cache line. Large blocks go back to the system when freed. The system may promise more
/// than it has, so all but sparse blocks must pass require_memory().
std::shared_ptr<std::byte> allocate(size_t bytes, Pages pages = Pages::huge);

/// Memory that only grows. Growing loses the contents.
class Arena {
 public:
  std::byte* reserve(size_t bytes) {
    if (bytes > capacity_ || !memory_) {
      memory_.reset();
      memory_ = allocate(bytes);
      capacity_ = bytes;
    }
    return memory_.get();
  }

 private:
  std::shared_ptr<std::byte> memory_;
  size_t capacity_ = 0;
};

/// Hands the heap's free pages back to the system.
void trim_heap();

}  // namespace planish
