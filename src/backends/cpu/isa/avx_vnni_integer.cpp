#ifdef __x86_64__

#include <immintrin.h>

#define PLANISH_TARGET "avx2,fma,avxvnni"
#define PLANISH_VECTOR_BYTES 32
#define PLANISH_VNNI 1
#include "backends/cpu/isa/x86_dots-inl.h"
// The loops build on the dots.
#include "backends/cpu/isa/integer_products-inl.h"

namespace planish::cpu {

IntegerLoops avx_vnni_integer_loops() { return integer_loops(); }

}  // namespace planish::cpu

#endif
