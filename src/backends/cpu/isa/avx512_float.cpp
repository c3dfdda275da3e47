#ifdef __x86_64__

#define HWY_BASELINE_TARGETS HWY_AVX3
#include "backends/cpu/isa/float_kernels-inl.h"

namespace planish::cpu {

Isa avx512_isa() {
  Isa isa = float_kernels("avx512");
  use_avx2_integer_kernels(isa);
  use_avx512_integer_kernels(isa);
  return isa;
}

}  // namespace planish::cpu

#endif
