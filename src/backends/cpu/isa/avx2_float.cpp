#ifdef __x86_64__

#define HWY_BASELINE_TARGETS HWY_AVX2
#include "backends/cpu/isa/float_kernels-inl.h"

namespace planish::cpu {

Isa avx2_float_loops() { return float_loops(); }

}  // namespace planish::cpu

#endif
