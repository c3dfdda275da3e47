#ifdef __aarch64__

#define PLANISH_TARGET "arch=armv8.2-a+dotprod+i8mm"
#define PLANISH_MATRIX_DOTS
#include "backends/cpu/isa/neon_dots-inl.h"
// The loops build on the dots.
#include "backends/cpu/isa/integer_products-inl.h"

namespace planish::cpu {

IntegerLoops neon_i8mm_integer_loops() { return integer_loops(); }

}  // namespace planish::cpu

#endif
