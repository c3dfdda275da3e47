#pragma once

#include <set>

#include "backends/cuda/admission.h"
#include "backends/cuda/card_share.h"
#include "compiler/backend.h"

namespace planish {

struct CudaSettings {
  /// The most of the card's memory to plan with; 0 for all that is free.
  uint64_t memory = 0;
  /// The tokens whose keys and values are given room before any later layer's weights.
  int64_t context = 8192;
  /// By default, only on cards whose memory outruns their other arithmetic.
  std::optional<bool> one_row_uses_tensor_cores;
};

class CudaBackend final : public DeviceBackend {
 public:
  /// `threads` packs the weights. Throws if there is no GPU to use.
  CudaBackend(Backend& host, ThreadPool& threads, const CudaSettings& settings = {});

  const cuda::GpuFacts& gpu() const { return gpu_.facts(); }
  /// What weights take of the card now.
  uint64_t weight_bytes() const { return weights_.bytes_held(); }

  std::string name() const override { return "cuda"; }
  void fuse(Graph& graph) const override;
  bool supports(const Node& node) const override;
  std::unique_ptr<Kernel> make_kernel(const Node& node) override;
  Peaks measure_peaks(ThreadPool& threads) const override;

  Device& device() const override { return gpu_; }
  Backend& host() const override { return host_; }
  std::unordered_set<const Node*> nodes_to_run(const Graph& graph) const override;
  bool reads_on_host(const Node& node, size_t operand) const override;
  std::shared_ptr<const std::byte> resident(const Constant& constant) override;
  void announce(const std::unordered_set<const Node*>& left_to_host) override;

 private:
  bool has_room_for_constants(const Node& node) const;
  void warn_once(const std::string& message) const;

  Backend& host_;
  CudaSettings settings_;
  cuda::Gpu& gpu_;
  cuda::DeviceWeights weights_;
  // fuse() settles these for the graph that is lowered next.
  mutable cuda::CardShare share_;
  mutable std::optional<cuda::Admission> admission_;
  mutable bool has_refused_weights_ = false;
  mutable std::set<std::string> warned_;
};

}  // namespace planish
