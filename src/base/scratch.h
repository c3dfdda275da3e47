#pragma once

#include "base/memory.h"
#include "base/tensor.h"

namespace planish {

/// Divides an Arena among arrays. `lay_out` runs twice: once to measure, and once on the memory.
class Scratch {
 public:
  template <class LayOut>
  static auto carve(Arena& arena, const LayOut& lay_out) {
    Scratch measuring(nullptr, arena.alignment());
    lay_out(measuring);
    Scratch real(arena.reserve(measuring.used_), arena.alignment());
    return lay_out(real);
  }

  template <class T>
  T* take(int64_t count) {
    T* start = base_ ? reinterpret_cast<T*>(base_ + used_) : nullptr;
    used_ += round_up(count * sizeof(T), alignment_);
    return start;
  }

  /// An array for each thread, on cache lines of its own.
  template <class T>
  struct PerThread {
    std::byte* base;
    int64_t stride;
    T* operator[](int thread) const { return reinterpret_cast<T*>(base + thread * stride); }
  };

  template <class T>
  PerThread<T> take_each(int threads, int64_t count) {
    const int64_t stride = round_up(count * sizeof(T), alignment_);
    return {take<std::byte>(threads * stride), stride};
  }

 private:
  Scratch(std::byte* base, int64_t alignment) : base_(base), alignment_(alignment) {}

  std::byte* base_;
  int64_t alignment_;
  size_t used_ = 0;
};

}  // namespace planish
