#pragma once

// Stands in for the plug-in's vendor.h, on the host.

#include <vector_types.h>

#include <bit>
#include <cstring>
#include <functional>
#include <span>
#include <type_traits>

#include "base/dtype.h"

#define PLANISH_KERNEL(...) void
#define PLANISH_DEVICE inline
#define PLANISH_UNROLL
#define PLANISH_UNROLL_TWICE

struct CUstream_st;

namespace planish::cuda {

// Of the thread that is running.
extern uint3 threadIdx;
extern uint3 blockIdx;
extern dim3 blockDim;
extern dim3 gridDim;

using StreamHandle = CUstream_st*;

namespace emulated {

int start_grid(dim3 grid, int threads, StreamHandle stream, std::function<void()> kernel);
/// Stops the program if the bytes hold a pointer into the host's ordinary memory.
void check_arguments(std::span<const std::byte> bytes);
/// Filled with ones when the block first asks for it, which are a NaN in every float type.
void* block_storage(const void* key, size_t bytes);
void multiply_fragments(std::array<float, 4>& sums, const std::array<uint32_t, 4>& a, uint32_t b0, uint32_t b1,
                        bool is_bf16);
std::array<uint32_t, 4> load_fragments(const uint16_t* row, bool transposed);

template <class Argument>
void check_argument([[maybe_unused]] Argument argument) {
#if __has_builtin(__builtin_clear_padding)
  __builtin_clear_padding(&argument);
  check_arguments(std::as_bytes(std::span(&argument, 1)));
#endif
}

}  // namespace emulated

template <class... Arguments>
int start_kernel(void (*kernel)(Arguments...), dim3 grid, int threads, StreamHandle stream, Arguments... arguments) {
  (emulated::check_argument(arguments), ...);
  return emulated::start_grid(grid, threads, stream, [=] { kernel(arguments...); });
}

template <class Storage>
Storage& shared_memory() {
  static_assert(sizeof(Storage) <= 48 << 10, "the most that a block may declare");
  static char key;
  return *static_cast<Storage*>(emulated::block_storage(&key, sizeof(Storage)));
}

void sync_block();
inline constexpr bool kCopiesNeedRegisters = false;
void start_copy(void* to, const void* from, bool exists);
void finish_copies();
uint32_t word_of_lane(uint32_t word, int lane);

// Threads give way to each other only at barriers and exchanges.
inline uint32_t atomic_add(uint32_t* total, uint32_t amount) { return std::exchange(*total, *total + amount); }

inline void store_four(void* to, const std::array<uint32_t, 4>& words) {
  *static_cast<uint4*>(to) = {words[0], words[1], words[2], words[3]};
}

inline uint32_t pick_bytes(uint32_t a, uint32_t b, uint32_t selector) {
  const uint64_t bytes = uint64_t{b} << 32 | a;
  uint32_t result = 0;
  for (int i = 0; i < 4; ++i) result |= (bytes >> (selector >> 4 * i & 7) * 8 & 0xff) << 8 * i;
  return result;
}
inline uint32_t bits_of(float number) { return std::bit_cast<uint32_t>(number); }
inline float float_of(uint32_t bits) { return std::bit_cast<float>(bits); }
inline float from_f16(uint16_t bits) { return static_cast<float>(std::bit_cast<Half>(bits)); }
inline uint32_t f16_pair(float first, float second) { return Half(first).bits | uint32_t{Half(second).bits} << 16; }
inline uint32_t bf16_pair(float first, float second) {
  return BFloat16(first).bits | uint32_t{BFloat16(second).bits} << 16;
}

inline uint32_t f16_subtract(uint32_t a, uint32_t b) {
  return f16_pair(from_f16(a) - from_f16(b), from_f16(a >> 16) - from_f16(b >> 16));
}
// The product of two f16 is exact in f32.
inline uint32_t f16_multiply_add(uint32_t a, uint32_t b, uint32_t c) {
  return f16_pair(from_f16(a) * from_f16(b) + from_f16(c), from_f16(a >> 16) * from_f16(b >> 16) + from_f16(c >> 16));
}

template <bool kBf16>
void multiply_fragments(std::array<float, 4>& sums, const std::array<uint32_t, 4>& a, uint32_t b0, uint32_t b1) {
  emulated::multiply_fragments(sums, a, b0, b1, kBf16);
}

template <bool kTransposed>
std::array<uint32_t, 4> load_fragments(const uint16_t* row) {
  return emulated::load_fragments(row, kTransposed);
}

}  // namespace planish::cuda
