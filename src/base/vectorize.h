#pragma once

// For plain loops that are left to the compiler's vectorizer.

#if defined(__x86_64__) && !defined(__SANITIZE_THREAD__)
#define PLANISH_ALSO_FOR_AVX2 __attribute__((target_clones("avx2", "default")))
#else
#define PLANISH_ALSO_FOR_AVX2
#endif

namespace planish {

/// Adding 1.5 * 2^23 leaves no bits for a fraction. Unlike nearbyint(), this vectorizes everywhere. NaN gives `lowest`.
inline float nearest_within(float value, float lowest, float highest) {
  value = value > lowest ? value : lowest;
  value = value < highest ? value : highest;
  return (value + 0x1.8p23F) - 0x1.8p23F;
}

}  // namespace planish
