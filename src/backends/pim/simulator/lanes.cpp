#include "backends/pim/simulator/lanes.h"

#include <algorithm>

#include "backends/pim/hardware.h"

// The code that picks a clone runs before ThreadSanitizer is ready for it.
#if defined(__x86_64__) && !defined(__clang__) && !defined(__SANITIZE_THREAD__)
#define PLANISH_WIDEST_VECTORS __attribute__((target_clones("avx512f", "avx2", "default")))
#else
#define PLANISH_WIDEST_VECTORS
#endif

namespace planish::pim {
namespace {

// Beside a number 2^13 times as large, a float's last bit is worth FP16's, so the addition rounds.
[[gnu::always_inline]] inline float to_nearest_half(float value) {
  const auto word = std::bit_cast<int32_t>(value);
  const int32_t exponent = std::min(std::max(word & 0x7f800000, (127 - 14) << 23), (127 + 16) << 23);
  const auto large = std::bit_cast<float>(exponent + (13 << 23 | 1 << 22));
  const float saturated = (value + large - large) * 0x1p112F * 0x1p-112F;  // infinite from 65,536 on
  return std::bit_cast<float>(std::bit_cast<int32_t>(saturated) | (word & INT32_MIN));
}

template <class Function>
[[gnu::always_inline]] inline void combine(const float* a, const float* b, float* result, int count,
                                           Function function) {
  for (int first = 0; first < count; first += kLanes) {
    float exact[kLanes];
    for (int lane = 0; lane < kLanes; ++lane) exact[lane] = function(a[first + lane], b[first + lane]);
    for (int lane = 0; lane < kLanes; ++lane) result[first + lane] = to_nearest_half(exact[lane]);
  }
}

}  // namespace

PLANISH_WIDEST_VECTORS void widen_lanes(const Half* from, float* to, int count) {
  for (int lane = 0; lane < count; ++lane) {
    const uint32_t shifted = uint32_t{from[lane].bits & 0x7fffU} << 13;
    const auto finite = std::bit_cast<uint32_t>(std::bit_cast<float>(shifted) * 0x1p112F);
    const uint32_t special = shifted >= 0x0f800000U ? 0x7f800000U : 0;
    to[lane] = std::bit_cast<float>(uint32_t{from[lane].bits & 0x8000U} << 16 | finite | special);
  }
}

void narrow_lanes(const float* from, Half* to, int count) {
  for (int lane = 0; lane < count; ++lane) to[lane] = Half(from[lane]);
}

PLANISH_WIDEST_VECTORS void add_lanes(const float* a, const float* b, float* result, int count) {
  combine(a, b, result, count, std::plus{});
}

PLANISH_WIDEST_VECTORS void multiply_lanes(const float* a, const float* b, float* result, int count) {
  combine(a, b, result, count, std::multiplies{});
}

}  // namespace planish::pim
