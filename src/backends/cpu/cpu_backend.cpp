#include "backends/cpu/cpu_backend.h"

#include "backends/cpu/fused_linear.h"

namespace planish {
namespace {

const cpu::KernelEntry* find_kernel(const Node& node) {
  static const std::map<std::string_view, cpu::KernelEntry> entries = [] {
    std::map<std::string_view, cpu::KernelEntry> all;
    for (const auto& list : {cpu::attention_kernels(), cpu::gram_kernels(), cpu::linear_kernels(), cpu::row_kernels()})
      for (const cpu::KernelEntry& entry : list) all.emplace(entry.op, entry);
    return all;
  }();
  const auto found = entries.find(node.op.name());
  return found != entries.end() && (!found->second.accepts || found->second.accepts(node)) ? &found->second : nullptr;
}

}  // namespace

void CpuBackend::fuse(Graph& graph) const { cpu::fuse_linears(graph); }

bool CpuBackend::supports(const Node& node) const { return find_kernel(node) != nullptr; }

std::unique_ptr<Kernel> CpuBackend::make_kernel(const Node& node) {
  return find_kernel(node)->make(node, {isa_, weights_});
}

}  // namespace planish
