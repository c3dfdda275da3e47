#include "backends/cpu/cpu_conformance.h"

namespace planish {
namespace {

std::vector<Target> cpu_targets() {
  std::vector<Target> targets;
  for (const cpu::Isa& isa : cpu::tested_isas())
    targets.push_back(
        {std::string(isa.name), [&isa](ThreadPool& threads) { return std::make_shared<CpuBackend>(threads, isa); }});
  return targets;
}

INSTANTIATE_TEST_SUITE_P(Cpu, Conformance, testing::ValuesIn(cpu_targets()), Target::test_name);
INSTANTIATE_TEST_SUITE_P(Cpu, CpuConformance, testing::ValuesIn(cpu_targets()), Target::test_name);

}  // namespace
}  // namespace planish
