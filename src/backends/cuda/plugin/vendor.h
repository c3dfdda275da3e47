#pragma once

// All that kernels use of the compiler's and the vendor's own. A warp is 32 lanes, and every lane takes part in each
// exchange. A pair is two 16-bit floats in a word, the first in its low half.

#include <array>
#include <cmath>
#include <cstdint>

#if defined(PLANISH_OTHER_VENDOR)
#include PLANISH_OTHER_VENDOR
#else

#if defined(__HIP__)
#include <hip/hip_fp16.h>
#include <hip/hip_runtime.h>
#else
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>
#endif

#define PLANISH_KERNEL(...) __global__ __launch_bounds__(__VA_ARGS__) void
#define PLANISH_DEVICE __device__ __forceinline__
#define PLANISH_UNROLL _Pragma("unroll")
#define PLANISH_UNROLL_TWICE _Pragma("unroll 2")

namespace planish::cuda {

/// The block's one object of that type. It starts with any contents.
template <class Storage>
PLANISH_DEVICE Storage& shared_memory() {
  __shared__ Storage storage;
  return storage;
}

PLANISH_DEVICE void sync_block() { __syncthreads(); }
/// Returns what was there.
PLANISH_DEVICE uint32_t atomic_add(uint32_t* total, uint32_t amount) { return atomicAdd(total, amount); }
/// Byte i of the result is byte (selector >> 4i) % 8 of b:a.
PLANISH_DEVICE uint32_t pick_bytes(uint32_t a, uint32_t b, uint32_t selector) { return __byte_perm(a, b, selector); }
PLANISH_DEVICE uint32_t bits_of(float number) { return __float_as_uint(number); }
PLANISH_DEVICE float float_of(uint32_t bits) { return __uint_as_float(bits); }
PLANISH_DEVICE float from_f16(uint16_t bits) { return __half2float(__ushort_as_half(bits)); }

PLANISH_DEVICE __half2 as_halves(uint32_t pair) { return *reinterpret_cast<const __half2*>(&pair); }
PLANISH_DEVICE uint32_t as_pair(__half2 halves) { return *reinterpret_cast<const uint32_t*>(&halves); }
PLANISH_DEVICE uint32_t f16_pair(float first, float second) { return as_pair(__floats2half2_rn(first, second)); }
PLANISH_DEVICE uint32_t f16_subtract(uint32_t a, uint32_t b) { return as_pair(__hsub2(as_halves(a), as_halves(b))); }
PLANISH_DEVICE uint32_t f16_multiply_add(uint32_t a, uint32_t b, uint32_t c) {
  return as_pair(__hfma2(as_halves(a), as_halves(b), as_halves(c)));
}

#if defined(__HIP__)

using StreamHandle = hipStream_t;

template <class... Arguments>
int start_kernel(void (*kernel)(Arguments...), dim3 grid, int threads, StreamHandle stream, Arguments... arguments) {
  void* addresses[] = {&arguments...};
  return hipLaunchKernel(reinterpret_cast<const void*>(kernel), grid, threads, addresses, 0, stream);
}

PLANISH_DEVICE uint32_t word_of_lane(uint32_t word, int lane) { return __shfl(word, lane, 32); }

PLANISH_DEVICE void store_four(void* to, const std::array<uint32_t, 4>& words) {
  *static_cast<uint4*>(to) = make_uint4(words[0], words[1], words[2], words[3]);
}

PLANISH_DEVICE uint32_t bf16_pair(float first, float second) {
  const auto rounded = [](uint32_t bits) {
    return (bits & 0x7fffffffU) > 0x7f800000U ? 0x7fffU : (bits + 0x7fffU + (bits >> 16 & 1)) >> 16;
  };
  return rounded(bits_of(first)) | rounded(bits_of(second)) << 16;
}

#else

using StreamHandle = cudaStream_t;

/// Returns the runtime's status.
template <class... Arguments>
int start_kernel(void (*kernel)(Arguments...), dim3 grid, int threads, StreamHandle stream, Arguments... arguments) {
  void* addresses[] = {&arguments...};
  return cudaLaunchKernel(reinterpret_cast<const void*>(kernel), grid, threads, addresses, 0, stream);
}

PLANISH_DEVICE uint32_t word_of_lane(uint32_t word, int lane) { return __shfl_sync(~0U, word, lane); }

/// To a multiple of 16 bytes. Left to itself, the compiler often makes four stores of it.
PLANISH_DEVICE void store_four(void* to, const std::array<uint32_t, 4>& words) {
  asm volatile("st.v4.u32 [%0], {%1, %2, %3, %4};" ::"l"(to), "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3])
               : "memory");
}

#if __CUDA_ARCH__ >= 800
inline constexpr bool kCopiesNeedRegisters = false;
#else
inline constexpr bool kCopiesNeedRegisters = true;
#endif

/// 16 aligned bytes, or zeros if they do not exist, from global to shared memory. They have arrived after
/// finish_copies(), and for other threads after the next barrier. `from` must be valid either way.
PLANISH_DEVICE void start_copy(void* to, const void* from, bool exists) {
#if __CUDA_ARCH__ >= 800
  asm volatile(
      "cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(static_cast<uint32_t>(__cvta_generic_to_shared(to))),
      "l"(__cvta_generic_to_global(from)), "r"(exists ? 16 : 0)
      : "memory");
#else
  *static_cast<uint4*>(to) = exists ? *static_cast<const uint4*>(from) : uint4{};
#endif
}

PLANISH_DEVICE void finish_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
}

PLANISH_DEVICE uint32_t bf16_pair(float first, float second) {
  const __nv_bfloat162 pair = __floats2bfloat162_rn(first, second);
  return *reinterpret_cast<const uint32_t*>(&pair);
}

/// PTX's mma.m16n8k16. Lane 4g + t has a[2j + i] at row g + 8i and depths 2t + 8j and the next, b_j at those depths of
/// column g, and sums[2i + j] at row g + 8i and column 2t + j. bf16 needs sm_80.
template <bool kBf16>
PLANISH_DEVICE void multiply_fragments(std::array<float, 4>& sums, const std::array<uint32_t, 4>& a, uint32_t b0,
                                       uint32_t b1) {
#define PLANISH_SUMS "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
#if __CUDA_ARCH__ >= 800
#define PLANISH_MMA(type)                                                             \
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                 \
               ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
               : PLANISH_SUMS                                                         \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
  if constexpr (kBf16)
    PLANISH_MMA("bf16");
  else
    PLANISH_MMA("f16");
#else
  if constexpr (kBf16) __trap();
  PLANISH_UNROLL
  for (int half = 0; half < 2; ++half)
    asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
                 : PLANISH_SUMS
                 : "r"(a[2 * half]), "r"(a[2 * half + 1]), "r"(half ? b1 : b0));
#endif
}

/// PTX's ldmatrix.x4. Lane 8m + r names row r of the 8 x 8 matrix m in shared memory. Lane 4g + t gets, of each matrix
/// or of its transpose, columns 2t and 2t + 1 of row g.
template <bool kTransposed>
PLANISH_DEVICE std::array<uint32_t, 4> load_fragments(const uint16_t* row) {
  const auto address = static_cast<uint32_t>(__cvta_generic_to_shared(row));
  std::array<uint32_t, 4> pairs;
#define PLANISH_LDMATRIX(option)                                                            \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" option ".shared.b16 {%0, %1, %2, %3}, [%4];" \
               : "=r"(pairs[0]), "=r"(pairs[1]), "=r"(pairs[2]), "=r"(pairs[3])             \
               : "r"(address)                                                               \
               : "memory")
  if constexpr (kTransposed)
    PLANISH_LDMATRIX(".trans");
  else
    PLANISH_LDMATRIX("");
  return pairs;
}

#endif

}  // namespace planish::cuda

#endif
