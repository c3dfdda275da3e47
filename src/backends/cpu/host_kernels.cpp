// Operators whose definition is already the way to run them.

#include "backends/cpu/kernels.h"
#include "comm/collective.h"
#include "ops/host_step.h"

namespace planish::cpu {
namespace {

class DefinedKernel final : public Kernel {
 public:
  DefinedKernel(const Node& node, const KernelContext&) : op_(node.op) {}

  std::string name() const override { return std::string(op_.name()); }
  void run(const KernelCall& call) const override { op_.evaluate(call.inputs, call.outputs); }
  bool runs_when_empty() const override { return !op_.as<Collective>() || op_.as<Collective>()->runs_when_empty(); }
  bool words_its_errors() const override { return true; }

 private:
  Op op_;
};

}  // namespace

std::vector<KernelEntry> host_kernels() {
  return {{Collective::kName, construct<DefinedKernel>}, {HostStep::kName, construct<DefinedKernel>}};
}

}  // namespace planish::cpu
