// Collectives on the card's memory: through NCCL where each rank has a card of its own, and otherwise through the host.

#include <set>

#include "backends/cuda/kernels.h"
#include "backends/cuda/open_gpu.h"
#include "base/progress.h"
#include "comm/collective.h"

namespace planish::cuda {
namespace {

/// Null if NCCL cannot serve them. The first call waits for all the ranks.
void* nccl_ranks_of(comm::Group& group) {
  if (group.device_side) return *group.device_side;
  Gpu& gpu = open_gpu();
  using Card = std::array<char, 16>;
  const std::string obstacle = gpu.exchange_obstacle();
  const std::array<Card, 2> own{gpu.facts().uuid, Card{obstacle.empty()}};
  std::vector<std::array<Card, 2>> all(group.size());
  group.run({.dtype = DType::u8, .from = &own, .to = all.data(), .count = sizeof own}, {});
  std::set<Card> ready;
  for (const auto& [card, has_nccl] : all)
    if (has_nccl[0]) ready.insert(card);
  if (group.size() > 1 && std::ssize(ready) == group.size())
    return group.device_side.emplace(
        gpu.join(group.share(group.rank() == 0 ? gpu.make_ticket() : ""), group.rank(), group.size()));
  if (group.size() > 1 && !obstacle.empty())
    warn("the ranks exchange through the host, since NCCL is missing: " + obstacle);
  return group.device_side.emplace(nullptr);
}

class ExchangeKernel final : public Kernel {
 public:
  explicit ExchangeKernel(const Node& node) : op_(*node.op.as<Collective>()) {}

  std::string name() const override { return std::string(Collective::kName); }
  bool can_be_recorded() const override { return false; }
  bool runs_when_empty() const override { return op_.runs_when_empty(); }
  bool words_its_errors() const override { return true; }

  void run(const KernelCall& call) const override {
    const TensorView& x = call.inputs[0];
    const TensorView& out = call.outputs[0];
    const bool interleaves = !op_.columns.empty() && x.rows() > 1;
    std::vector<int64_t> starts;
    const comm::Exchange exchange = op_.exchange(x, interleaves ? call.scratch.reserve(out.bytes()) : out.data, starts);
    void* ranks = nccl_ranks_of(*op_.group);
    if (!ranks || x.dtype == DType::i16) return run_on_host(call);
    // NCCL would wait for ever on ranks that disagree.
    op_.group->announce(exchange, op_.agreed_shape(call.inputs, call.outputs));
    launch(call, ExchangeJob{ranks, op_.group->size(), exchange, size_of(x.dtype)});
    for (int rank = 0; interleaves && rank < op_.group->size(); ++rank) {
      const int64_t width = op_.columns[rank + 1] - op_.columns[rank];
      launch(call,
             CopyJob{bytes_in(x.dtype), static_cast<std::byte*>(exchange.to) + starts[rank] * bytes_in(x.dtype),
                     out.as<std::byte>() + op_.columns[rank] * bytes_in(x.dtype),
                     indexing_of<2>(std::array{x.rows(), width}, {PerAxis{width, 1}, PerAxis{out.columns(), 1}})});
    }
  }

 private:
  void run_on_host(const KernelCall& call) const {
    thread_local std::array<Arena, 2> staged;
    TensorView x = call.inputs[0];
    TensorView out = call.outputs[0];
    x.data = staged[0].reserve(x.bytes());
    out.data = staged[1].reserve(out.bytes());
    call.queue->copy(Stream::compute, x.data, call.inputs[0].data, x.bytes());
    call.queue->finish();
    op_.evaluate({&x, 1}, {&out, 1});
    call.queue->copy(Stream::compute, call.outputs[0].data, out.data, out.bytes());
  }

  Collective op_;
};

}  // namespace

std::vector<KernelEntry> exchange_kernels() {
  return {{Collective::kName, [](const Node& node, const KernelContext&) -> std::unique_ptr<Kernel> {
             return std::make_unique<ExchangeKernel>(node);
           }}};
}

}  // namespace planish::cuda
