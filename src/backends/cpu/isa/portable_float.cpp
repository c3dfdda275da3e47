// What every machine of the architecture can run: Highway's baseline target, which on AArch64 is NEON.

#include "backends/cpu/isa/float_kernels-inl.h"

namespace planish::cpu {

Isa portable_float_loops() { return float_loops(); }

}  // namespace planish::cpu
