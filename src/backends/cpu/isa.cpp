#include "backends/cpu/isa.h"

#include <hwy/targets.h>

#include "base/error.h"
#include "base/system.h"

namespace planish::cpu {

const std::vector<Isa>& available_isas() {
  static const std::vector<Isa> available = [] {
    std::vector<Isa> all;
#ifdef __x86_64__
    if (hwy::SupportedTargets() & HWY_AVX3 && __builtin_cpu_supports("avx512vnni")) all.push_back(avx512_isa());
    if (hwy::SupportedTargets() & HWY_AVX2) all.push_back(avx2_isa());
#endif
    all.push_back(portable_isa());
    return all;
  }();
  return available;
}

const Isa& chosen_isa() {
  const std::optional<std::string> wanted = environment("PLANISH_ISA");
  std::string names;
  for (const Isa& isa : available_isas()) {
    if (!wanted || isa.name == *wanted) return isa;
    names += fmt::format("{}{}", names.empty() ? "" : ", ", isa.name);
  }
  fail("PLANISH_ISA is '{}', but this machine offers {}. Choose one of those, or unset it.", *wanted, names);
}

}  // namespace planish::cpu
