#include "backends/cpu/isa.h"

#include <hwy/targets.h>
#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__)
#include <sys/auxv.h>
#endif

#include "base/error.h"
#include "base/system.h"

namespace planish::cpu {

#ifdef __x86_64__
namespace {

bool has_avx_vnni() {
  std::array<unsigned, 4> r{};
  return __get_cpuid_count(7, 1, r.data(), &r[1], &r[2], &r[3]) && r[0] & bit_AVXVNNI;
}

}  // namespace
#endif

const std::vector<Isa>& available_isas() {
  static const std::vector<Isa> available = [] {
    std::vector<Isa> all;
    const auto offer = [&](std::string_view name, const Isa& floats, const IntegerLoops& integers) {
      Isa& isa = all.emplace_back(floats);
      isa.name = name;
      isa.integers = integers;
    };
#if defined(__x86_64__)
    if (hwy::SupportedTargets() & HWY_AVX3) {
      if (__builtin_cpu_supports("avx512vnni")) offer("avx512-vnni", avx512_float_loops(), avx512_vnni_integer_loops());
      offer("avx512", avx512_float_loops(), avx512_integer_loops());
    }
    if (hwy::SupportedTargets() & HWY_AVX2) {
      if (has_avx_vnni()) offer("avx-vnni", avx2_float_loops(), avx_vnni_integer_loops());
      offer("avx2", avx2_float_loops(), avx2_integer_loops());
    }
#elif defined(__aarch64__)
    if (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) {
      if (getauxval(AT_HWCAP2) & HWCAP2_I8MM) offer("neon-i8mm", portable_float_loops(), neon_i8mm_integer_loops());
      offer("neon-dot", portable_float_loops(), neon_dot_integer_loops());
    }
#endif
    offer("portable", portable_float_loops(), portable_integer_loops());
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
