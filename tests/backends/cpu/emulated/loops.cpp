// Built once for each instruction set, which the build describes in macros.

#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>

#include "backends/cpu/isa/x86_dots-inl.h"
// The loops build on the dots.
#include "backends/cpu/emulated.h"
#include "backends/cpu/isa/integer_products-inl.h"

namespace planish::cpu {

IntegerLoops PLANISH_EMULATED_LOOPS() { return integer_loops(); }

}  // namespace planish::cpu
