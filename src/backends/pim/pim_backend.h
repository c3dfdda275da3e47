#pragma once

#include <set>

#include "backends/pim/hardware.h"
#include "compiler/backend.h"
#include "planish/pim.h"

namespace planish {

namespace pim {
struct Machine;
}

/// Runs what it can on a simulated device and the rest on `host`, and counts simulated time for both. To a GPU's back
/// end it is a host.
class PimBackend final : public Backend, LaunchObserver {
 public:
  /// `offload` is PimOptions'.
  PimBackend(Backend& host, pim::Hardware device, const std::string& offload = "auto");
  ~PimBackend() override;

  /// Throws for options that make no sense. Gives the device that they name.
  static pim::Hardware checked_device(const PimOptions& options);
  /// The device is the host's memory too, so all of a model's weights must fit it. Throws if they do not.
  void require_room(const Graph& model, const std::string& name) const;
  void start_timeline();
  PimReport report() const;

  std::string name() const override { return "pim"; }
  void claim(Graph& graph) const override;
  void fuse(Graph& graph) const override;
  void fuse_weighted(Graph& graph) const override;
  bool supports(const Node& node) const override;
  std::unique_ptr<Kernel> make_kernel(const Node& node) override;
  LaunchObserver* observer() override { return this; }

 private:
  void has_run(const Launch& launch, const KernelCall& call) override;
  void will_read(Views values) override;

  std::unique_ptr<pim::Machine> machine_;
  /// The names of the values whose formulas claim() has left to the host.
  mutable std::set<std::string> declined_;
};

}  // namespace planish
