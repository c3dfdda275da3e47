#pragma once

#include <algorithm>
#include <cstring>

#include "backends/cpu/isa.h"

namespace planish::cpu {

// x86's integer loops over SIMDe, which any machine can run.
IntegerLoops emulated_avx_vnni_loops();
IntegerLoops emulated_avx512_loops();
IntegerLoops emulated_avx512_vnni_loops();

/// Those that the machine has, and stand-ins for those of x86 that it lacks.
inline const std::vector<Isa>& tested_isas() {
  static const std::vector<Isa> all = [] {
    std::vector<Isa> isas = available_isas();
#ifdef PLANISH_EMULATES_X86
    const auto stand_in = [&](std::string_view name, IntegerLoops loops) {
      if (std::ranges::count(isas, name.substr(std::strlen("emulated-")), &Isa::name)) return;
      isas.push_back(available_isas().front());
      isas.back().name = name;
      isas.back().integers = loops;
    };
    stand_in("emulated-avx-vnni", emulated_avx_vnni_loops());
    stand_in("emulated-avx512", emulated_avx512_loops());
    stand_in("emulated-avx512-vnni", emulated_avx512_vnni_loops());
#endif
    return isas;
  }();
  return all;
}

}  // namespace planish::cpu
