#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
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

/// From the heap, which is quicker for memory that is soon freed again. It is aligned likewise, but not counted.
std::shared_ptr<std::byte> allocate_uncleared(size_t bytes);

inline constexpr size_t kCacheLine = 64;

/// Memory that only grows. Growing loses the contents.
class Arena {
 public:
  using Source = std::function<std::shared_ptr<std::byte>(size_t bytes)>;

  Arena() = default;
  Arena(Source source, size_t alignment) : source_(std::move(source)), alignment_(alignment) {}

  std::byte* reserve(size_t bytes) {
    if (bytes > capacity_ || !memory_) {
      ++moves_;
      memory_.reset();
      memory_ = source_ ? source_(bytes) : allocate(bytes);
      capacity_ = bytes;
    }
    return memory_.get();
  }
  /// Addresses within it hold while this stays the same.
  int64_t moves() const { return moves_; }
  /// What arrays within it should start at a multiple of.
  int64_t alignment() const { return static_cast<int64_t>(alignment_); }

 private:
  Source source_;
  size_t alignment_ = kCacheLine;
  std::shared_ptr<std::byte> memory_;
  size_t capacity_ = 0;
  int64_t moves_ = 0;
};

/// Hands the heap's free pages back to the system.
void trim_heap();

}  // namespace planish
