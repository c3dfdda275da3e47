#include "backends/cpu/cpu_backend.h"

#include "backends/cpu/fused_linear.h"

namespace planish {
namespace {

const cpu::KernelEntry* find_kernel(const Node& node) {
  static const std::multimap<std::string_view, cpu::KernelEntry> entries = [] {
    std::multimap<std::string_view, cpu::KernelEntry> all;
    for (const auto& list : {cpu::attention_kernels(), cpu::convolution_kernels(), cpu::gram_kernels(),
                             cpu::linear_kernels(), cpu::row_kernels(), cpu::broadcast_kernels()})
      for (const cpu::KernelEntry& entry : list) all.emplace(entry.op, entry);
    return all;
  }();
  for (auto [entry, end] = entries.equal_range(node.op.name()); entry != end; ++entry)
    if (!entry->second.accepts || entry->second.accepts(node)) return &entry->second;
  return nullptr;
}

}  // namespace

void CpuBackend::fuse(Graph& graph) const { cpu::fuse_linears(graph); }

bool CpuBackend::supports(const Node& node) const { return find_kernel(node) != nullptr; }

std::unique_ptr<Kernel> CpuBackend::make_kernel(const Node& node) {
  return find_kernel(node)->make(node, {isa_, weights_});
}

}  // namespace planish
