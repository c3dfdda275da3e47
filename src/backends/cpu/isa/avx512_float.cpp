#ifdef __x86_64__

#define HWY_BASELINE_TARGETS HWY_AVX3
#include "backends/cpu/isa/float_kernels-inl.h"

namespace planish::cpu {

Isa avx512_float_loops() { return float_loops(); }

}  // namespace planish::cpu

#endif
