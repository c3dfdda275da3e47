#pragma once

#include <algorithm>

#include "backends/cuda/plugin/launchers.h"
#include "backends/cuda/plugin/vendor.h"

// Launching kernels, and how their threads share work and results.

namespace planish::cuda {

inline constexpr int kLanes = 32;
inline constexpr int kThreads = 256;
inline constexpr int kWarps = kThreads / kLanes;
/// Enough to fill any card. Kernels loop over what lies beyond.
inline constexpr int64_t kMaxBlocks = 1 << 16;

constexpr int64_t parts_of(int64_t whole, int64_t part) { return (whole + part - 1) / part; }

template <class... Arguments>
void start(const Launcher& launcher, void (*kernel)(Arguments...), dim3 grid, int threads, Arguments... arguments) {
  if (grid.x == 0 || grid.y == 0 || grid.z == 0) return;
  check_status(start_kernel(kernel, grid, threads, static_cast<StreamHandle>(launcher.stream), arguments...),
               "starting a kernel");
}

inline unsigned blocks_for(int64_t items, int64_t in_block) {
  return static_cast<unsigned>(std::min(parts_of(items, in_block), kMaxBlocks));
}

/// For a kernel of kThreads that calls for_each_element(), or for_each_in_warps().
template <class... Arguments>
void start_on_elements(const Launcher& launcher, void (*kernel)(Arguments...), int64_t count, Arguments... arguments) {
  start(launcher, kernel, blocks_for(count, kThreads), kThreads, arguments...);
}
template <class... Arguments>
void start_on_warps(const Launcher& launcher, void (*kernel)(Arguments...), int64_t count, Arguments... arguments) {
  start(launcher, kernel, blocks_for(count, kWarps), kThreads, arguments...);
}

PLANISH_DEVICE int thread_index() { return static_cast<int>(threadIdx.x); }
PLANISH_DEVICE int thread_count() { return static_cast<int>(blockDim.x); }
PLANISH_DEVICE int lane_index() { return thread_index() % kLanes; }
PLANISH_DEVICE int warp_index() { return thread_index() / kLanes; }

template <class Body>
PLANISH_DEVICE void for_each_element(int64_t count, const Body& body) {
  for (int64_t at = int64_t{blockIdx.x} * kThreads + thread_index(); at < count; at += int64_t{gridDim.x} * kThreads)
    body(at);
}

template <class Body>
PLANISH_DEVICE void for_each_in_warps(int64_t count, const Body& body) {
  for (int64_t at = int64_t{blockIdx.x} * kWarps + warp_index(); at < count; at += int64_t{gridDim.x} * kWarps)
    body(at);
}

/// Takes the innermost coordinate off `rest`. A GPU divides 64 bits several times more slowly than 32.
PLANISH_DEVICE int64_t take_coordinate(int64_t& rest, int64_t length) {
  const int64_t whole = rest;
  rest = (whole | length) >> 32 ? whole / length : static_cast<uint32_t>(whole) / static_cast<uint32_t>(length);
  return whole - rest * length;
}

template <int kOperands>
PLANISH_DEVICE std::array<int64_t, kOperands> offsets_at(const Indexing<kOperands>& indexing, int64_t place) {
  std::array<int64_t, kOperands> offsets{};
  PLANISH_UNROLL
  for (int axis = 0; axis < kMaxAxes; ++axis) {
    if (axis >= indexing.rank) break;
    const int64_t coordinate = axis + 1 == indexing.rank ? place : take_coordinate(place, indexing.lengths[axis]);
    PLANISH_UNROLL
    for (int operand = 0; operand < kOperands; ++operand)
      offsets[operand] += coordinate * indexing.strides[operand][axis];
  }
  return offsets;
}

/// Negative if the index is out of range.
PLANISH_DEVICE int64_t resolved(int64_t index, int64_t length, Fault* fault) {
  if (index >= -length && index < length) return index < 0 ? index + length : index;
  *fault = {Fault::kIndexOutOfRange, index, length};
  return -1;
}

PLANISH_DEVICE float of_lane(float number, int lane) { return float_of(word_of_lane(bits_of(number), lane)); }
PLANISH_DEVICE uint64_t of_lane(uint64_t number, int lane) {
  const uint64_t low = word_of_lane(static_cast<uint32_t>(number), lane);
  return uint64_t{word_of_lane(static_cast<uint32_t>(number >> 32), lane)} << 32 | low;
}
PLANISH_DEVICE int64_t of_lane(int64_t number, int lane) {
  return static_cast<int64_t>(of_lane(static_cast<uint64_t>(number), lane));
}

/// The sum is whole once all have added. Shared memory has no 64-bit addition but a loop that retries.
PLANISH_DEVICE void atomic_add(std::array<uint32_t, 2>& low_and_high, uint64_t amount) {
  const auto low = static_cast<uint32_t>(amount);
  const bool carries = atomic_add(&low_and_high[0], low) > ~low;
  if (const uint32_t high = static_cast<uint32_t>(amount >> 32) + carries) atomic_add(&low_and_high[1], high);
}

struct Sum {
  template <class Number>
  PLANISH_DEVICE Number operator()(Number a, Number b) const {
    return a + b;
  }
};

// These two pass on a NaN.
struct Larger {
  PLANISH_DEVICE float operator()(float a, float b) const { return a > b || std::isnan(a) ? a : b; }
  template <class Integer>
  PLANISH_DEVICE Integer operator()(Integer a, Integer b) const {
    return a > b ? a : b;
  }
};
struct Smaller {
  PLANISH_DEVICE float operator()(float a, float b) const { return a < b || std::isnan(a) ? a : b; }
  template <class Integer>
  PLANISH_DEVICE Integer operator()(Integer a, Integer b) const {
    return a < b ? a : b;
  }
};

/// Gives each lane the result for its aligned run of `kRun` lanes.
template <int kRun = kLanes, class Number, class Join>
PLANISH_DEVICE Number join_lanes(Number number, const Join& join) {
  PLANISH_UNROLL
  for (int distance = kRun / 2; distance > 0; distance /= 2)
    number = join(number, of_lane(number, lane_index() ^ distance));
  return number;
}

/// Gives every thread the same result. It is also a barrier.
template <class Number, class Join>
PLANISH_DEVICE Number join_block(Number number, const Join& join) {
  auto& by_warp = shared_memory<std::array<Number, kLanes>>();
  number = join_lanes(number, join);
  if (lane_index() == 0) by_warp[warp_index()] = number;
  sync_block();
  number = by_warp[0];
  for (int warp = 1; warp < thread_count() / kLanes; ++warp) number = join(number, by_warp[warp]);
  sync_block();
  return number;
}

}  // namespace planish::cuda
