#ifdef __x86_64__

#include <immintrin.h>

#define PLANISH_TARGET "fma,avx512f,avx512bw"
#define PLANISH_VECTOR_BYTES 64
#define PLANISH_VNNI 0
#include "backends/cpu/isa/x86_dots-inl.h"
// The loops build on the dots.
#include "backends/cpu/isa/integer_products-inl.h"

namespace planish::cpu {

IntegerLoops avx512_integer_loops() { return integer_loops(); }

}  // namespace planish::cpu

#endif
