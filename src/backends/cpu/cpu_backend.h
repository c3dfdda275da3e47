#pragma once

#include "backends/cpu/kernels.h"

namespace planish {

class CpuBackend final : public Backend {
 public:
  /// `threads` packs the weights.
  explicit CpuBackend(ThreadPool& threads, const cpu::Isa& isa = cpu::chosen_isa())
      : isa_(isa), weights_(isa, threads) {}

  std::string name() const override { return "cpu"; }
  const cpu::Isa& isa() const { return isa_; }
  void fuse(Graph& graph) const override;
  void fuse_weighted(Graph& graph) const override;
  bool supports(const Node& node) const override;
  std::unique_ptr<Kernel> make_kernel(const Node& node) override;
  Peaks measure_peaks(ThreadPool& threads) const override;

 private:
  const cpu::Isa& isa_;
  cpu::PackedWeights weights_;
};

}  // namespace planish
