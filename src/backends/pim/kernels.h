#pragma once

#include "backends/pim/matrix.h"
#include "backends/pim/operators.h"
#include "backends/pim/placement.h"

namespace planish::pim {

/// What a model's kernels share.
struct Machine {
  Machine(Hardware device, Offload what, Backend& other) : simulator(std::move(device)), offload(what), host(other) {}

  /// Warns once of a result that FP16 has spoilt.
  void check_finite(std::span<const float> results, std::string_view layer);

  Simulator simulator;
  Timeline timeline{simulator};
  Offload offload;
  Backend& host;
  std::map<std::vector<Matrix::Layer>, Matrix> matrices;
  bool has_overflowed = false;
};

/// It enters its own work in the Timeline, on whichever side that runs.
class PlacingKernel : public Kernel {
 public:
  bool needs_shapes_checked() const override { return true; }
};

std::unique_ptr<Kernel> make_products_kernel(Machine& machine, const Node& node);
std::unique_ptr<Kernel> make_elements_kernel(Machine& machine, const Node& node);

/// Whether the cost model favours the device, with a usual length for each that is not known yet.
bool may_gain(const Machine& machine, const Elements& op, const Values& operands, const Value& result);

}  // namespace planish::pim
