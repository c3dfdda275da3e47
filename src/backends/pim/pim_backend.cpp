#include "backends/pim/pim_backend.h"

#include "backends/pim/kernels.h"
#include "base/progress.h"
#include "base/units.h"
#include "compiler/program.h"
#include "ops/control_flow.h"
#include "ops/movement.h"

namespace planish {
namespace {

pim::Offload offload_named(const std::string& name) {
  if (name == "auto") return pim::Offload::gainful;
  if (name == "all") return pim::Offload::all;
  if (name != "unsplit") fail<UsageError>("--offload cannot be '{}'. Use auto, all or unsplit.", name);
  return pim::Offload::unsplit;
}

// A kernel counts its own bytes, but those of floats as they are here.
pim::HostWork host_work_of(const Launch& launch, const KernelCall& call) {
  const auto in_halves = [](const TensorView& view) {
    return is_float(view.dtype) ? std::min<int64_t>(2 * view.size(), view.bytes()) : static_cast<int64_t>(view.bytes());
  };
  double real = 1;
  double halved = 1;
  for (const Views views : {call.inputs, call.outputs}) {
    for (const TensorView& view : views) {
      real += static_cast<double>(view.bytes());
      halved += static_cast<double>(in_halves(view));
    }
  }
  int64_t written = 0;
  for (const TensorView& result : call.outputs) written += in_halves(result);
  const Work work = launch.kernel->work(call);
  return {std::max<int64_t>(static_cast<int64_t>(work.bytes * halved / real) - written, 0), written,
          work.float_operations + work.integer_operations, launch.is_product};
}

}  // namespace

void pim::Machine::check_finite(std::span<const float> results, std::string_view layer) {
  if (has_overflowed || std::isfinite(largest_magnitude(results))) return;
  has_overflowed = true;
  warn(fmt::format("a result of {} is not finite in FP16. Without --offload, the host takes what might overflow.",
                   layer));
}

PimBackend::PimBackend(Backend& host, pim::Hardware device, const std::string& offload)
    : machine_(std::make_unique<pim::Machine>(std::move(device), offload_named(offload), host)) {}

PimBackend::~PimBackend() = default;

pim::Hardware PimBackend::checked_device(const PimOptions& options) {
  offload_named(options.offload);
  if (options.host != "cpu" && options.host != "cuda")
    fail<UsageError>("--pim-host cannot be '{}'. Use cpu or cuda.", options.host);
  return options.device.empty() ? pim::Hardware() : pim::read_hardware(options.device);
}

void PimBackend::require_room(const Graph& model, const std::string& name) const {
  std::set<Constant> constants;
  for (const Value* value : constants_within(model)) constants.insert(value->constant);
  uint64_t bytes = 0;
  for (const Constant& constant : constants) bytes += pim::bytes_on_host(*constant);
  const pim::Hardware& device = machine_->simulator.device();
  if (bytes > device.bytes())
    fail(
        "{} is too large for {}: its weights take {} with floats in FP16, and the device holds {}. Give --pim-device a "
        "file with more rows or channels.",
        name, device.name, bytes_text(bytes), bytes_text(device.bytes()));
}

void PimBackend::start_timeline() { machine_->timeline.start_recording(); }
PimReport PimBackend::report() const { return machine_->timeline.report(); }

void PimBackend::claim(Graph& graph) const {
  pim::gather_products(graph, machine_->host);
  pim::gather_elements(graph, [&](const pim::Elements& op, const Values& operands, Value& result) {
    if (machine_->offload != pim::Offload::gainful || may_gain(*machine_, op, operands, result)) return true;
    if (result.name.empty()) result.name = "elements";
    declined_.insert(result.name);
    return false;
  });
}

void PimBackend::fuse(Graph& graph) const { machine_->host.fuse(graph); }
void PimBackend::fuse_weighted(Graph& graph) const { machine_->host.fuse_weighted(graph); }

bool PimBackend::supports(const Node& node) const {
  return node.op.as<pim::Products>() || node.op.as<pim::Elements>() || machine_->host.supports(node);
}

std::unique_ptr<Kernel> PimBackend::make_kernel(const Node& node) {
  if (node.op.as<pim::Products>()) return make_products_kernel(*machine_, node);
  if (node.op.as<pim::Elements>()) return make_elements_kernel(*machine_, node);
  return machine_->host.make_kernel(node);
}

void PimBackend::has_run(const Launch& launch, const KernelCall& call) {
  if (dynamic_cast<const pim::PlacingKernel*>(launch.kernel.get())) return;
  machine_->timeline.await(call.inputs);
  // The simulated host has no second memory to copy to.
  if (launch.is_transfer) return;
  // A Conv that has drawn in a formula, or the change of layout after it, ends up with the formula's name.
  const std::string kernel = launch.kernel->name();
  const bool is_formula = declined_.contains(launch.label) && !launch.is_product && kernel != Transpose::kName;
  machine_->timeline.run_on_host({launch.label, kernel, is_formula ? pim::reasons::kTransfers : pim::reasons::kNoCode,
                                  host_work_of(launch, call)});
}

void PimBackend::will_read(Views values) { machine_->timeline.await(values); }

}  // namespace planish
