#pragma once

#include <array>

#include "base/thread_pool.h"
#include "ir/tensor_type.h"

namespace planish {

/// A task with fewer elements is not worth waking a thread for.
inline constexpr int64_t kElementsPerTask = 8192;

/// Lengths or strides, one for each axis, that need no allocation.
using PerAxis = std::array<int64_t, TensorType::kMaxRank>;

/// In elements, for a dense tensor that is read as if it were broadcast to `rank` axes. An axis of length 1 gets 0.
inline PerAxis strides_at_rank(std::span<const int64_t> shape, size_t rank) {
  PerAxis strides{};
  int64_t stride = 1;
  for (size_t back = 1; back <= shape.size(); ++back) {
    const int64_t length = shape[shape.size() - back];
    strides[rank - back] = length == 1 ? 0 : stride;
    stride *= length;
  }
  return strides;
}

/// Steps through several tensors at once, in runs along the innermost axis. Axes that continue each other in all of
/// them count as one, so that runs are as long as they can be.
template <size_t kTensors>
class Walk {
 public:
  using Offsets = std::array<int64_t, kTensors>;
  struct Axis {
    int64_t length;
    Offsets strides;
  };

  Walk() { axes_[0] = {1, {}}; }
  Walk(std::span<const int64_t> shape, const std::array<PerAxis, kTensors>& strides) : Walk() {
    for (size_t axis = shape.size(); axis-- > 0;) {
      Axis next{shape[axis]};
      for (size_t tensor = 0; tensor < kTensors; ++tensor) next.strides[tensor] = strides[tensor][axis];
      add_outer(next);
    }
  }

  void add_outer(const Axis& axis) {
    if (axis.length == 1) return;
    Axis& last = axes_[count_ - 1];
    const auto continues = [&](int64_t inner, int64_t outer) { return inner * last.length == outer; };
    if (last.length == 1)
      last = axis;
    else if (std::ranges::equal(last.strides, axis.strides, continues))
      last.length *= axis.length;
    else
      axes_[count_++] = axis;
    size_ *= axis.length;
  }

  /// The innermost first. There is at least one.
  std::span<const Axis> axes() const { return {axes_.data(), count_}; }
  const Offsets& steps() const { return axes_[0].strides; }
  int64_t size() const { return size_; }

  /// Calls `body(offsets, count)` for the runs that make up the elements from `first` to `end`.
  template <class Body>
  void for_runs(int64_t first, int64_t end, const Body& body) const {
    if (first >= end) return;
    PerAxis place;
    Offsets offsets{};
    const auto move = [&](size_t axis, int64_t distance) {
      place[axis] += distance;
      for (size_t tensor = 0; tensor < kTensors; ++tensor) offsets[tensor] += distance * axes_[axis].strides[tensor];
    };
    for (int64_t axis = 0, rest = first; axis < count_; rest /= axes_[axis++].length) {
      place[axis] = 0;
      move(axis, rest % axes_[axis].length);
    }
    while (first < end) {
      const int64_t count = std::min(axes_[0].length - place[0], end - first);
      body(std::as_const(offsets), count);
      first += count;
      move(0, count);
      for (size_t axis = 0; axis + 1 < count_ && place[axis] == axes_[axis].length; ++axis) {
        move(axis, -axes_[axis].length);
        move(axis + 1, 1);
      }
    }
  }

  template <class Body>
  void for_each_run(ThreadPool& threads, const Body& body, int64_t per_task = kElementsPerTask) const {
    threads.for_each(ceil_div(size_, per_task), [&](int64_t task, int) {
      for_runs(task * per_task, std::min(size_, (task + 1) * per_task), body);
    });
  }

 private:
  std::array<Axis, TensorType::kMaxRank> axes_;
  size_t count_ = 1;
  int64_t size_ = 1;
};

/// Calls `body` with a zero of the unsigned type that is as wide as `dtype`.
template <class Body>
void with_word_of(DType dtype, const Body& body) {
  const size_t width = size_of(dtype);
  if (width == 1) return body(uint8_t{});
  if (width == 2) return body(uint16_t{});
  if (width == 4) return body(uint32_t{});
  body(uint64_t{});
}

}  // namespace planish
