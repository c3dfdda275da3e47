#pragma once

#include "base/memory.h"
#include "base/tensor.h"

namespace planish::cpu {

/// Divides an Arena among arrays. `lay_out` runs twice: once to measure, and once on the memory.
class Scratch {
 public:
  template <class LayOut>
  static auto carve(Arena& arena, const LayOut& lay_out) {
    Scratch measuring(nullptr);
    lay_out(measuring);
    Scratch real(arena.reserve(measuring.used_));
    return lay_out(real);
  }

  template <class T>
  T* take(int64_t count) {
    T* start = base_ ? reinterpret_cast<T*>(base_ + used_) : nullptr;
    used_ += round_up(count * sizeof(T), kCacheLine);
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
    const int64_t stride = round_up(count * sizeof(T), kCacheLine);
    return {take<std::byte>(threads * stride), stride};
  }

 private:
  static constexpr int64_t kCacheLine = 64;
  explicit Scratch(std::byte* base) : base_(base) {}

  std::byte* base_;
  size_t used_ = 0;
};

}  // namespace planish::cpu
