// Built once for each instruction set, which the build describes in macros.

#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>

// SIMDe 0.7 gives the first the wrong arguments, and lacks the second.
#undef _mm512_madd_epi16
#define _mm512_madd_epi16 simde_mm512_madd_epi16
#undef _mm512_cvtepi8_epi32
#define _mm512_cvtepi8_epi32(bytes)                                                      \
  simde_mm512_inserti64x4(simde_mm512_castsi256_si512(simde_mm256_cvtepi8_epi32(bytes)), \
                          simde_mm256_cvtepi8_epi32(simde_mm_srli_si128(bytes, 8)), 1)

#include "backends/cpu/isa/x86_dots-inl.h"
// The loops build on the dots.
#include "backends/cpu/emulated.h"
#include "backends/cpu/isa/integer_products-inl.h"

namespace planish::cpu {

IntegerLoops PLANISH_EMULATED_LOOPS() { return integer_loops(); }

}  // namespace planish::cpu
