#pragma once

// The loops of rounders are left to the compiler's vectorizer.
#if defined(__x86_64__) && !defined(__SANITIZE_THREAD__)
#define PLANISH_ALSO_FOR_AVX2 __attribute__((target_clones("avx2", "default")))
#else
#define PLANISH_ALSO_FOR_AVX2
#endif

/// For what such a function calls, which would otherwise be compiled once, for the oldest machine.
#define PLANISH_INLINE __attribute__((always_inline)) inline
