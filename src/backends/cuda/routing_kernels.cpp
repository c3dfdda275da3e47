// Takes rows to their experts and back. The host waits for the choices, since they settle each expert's shapes.

#include "backends/cuda/kernels.h"
#include "base/scratch.h"
#include "ops/checks.h"
#include "ops/experts.h"

namespace planish::cuda {
namespace {

RouteJob route_job(Scratch& scratch, const int64_t* on_device, const TensorView& choices, size_t experts) {
  return {on_device,
          choices.size(),
          choices.columns(),
          static_cast<int>(experts),
          scratch.take<int64_t>(choices.size()),
          scratch.take<int64_t>(choices.size())};
}

void run_dispatch(const KernelCall& call) {
  const TensorView& x = call.inputs[0];
  const TensorView& choices = call.inputs[1];
  const auto [uploaded, route] = Scratch::carve(call.scratch, [&](Scratch& scratch) {
    auto* copy = scratch.take<int64_t>(choices.size());
    return std::pair{copy, route_job(scratch, copy, choices, call.outputs.size())};
  });
  call.queue->copy(Stream::compute, uploaded, choices.data, choices.bytes());
  launch(call, route);
  const int64_t* rows = route.rows;
  for (const TensorView& out : call.outputs) {
    if (out.size() > 0)
      launch(call, GatherJob{sizeof(float), x.data, rows, out.data, x.rows(), x.columns(),
                             indexing_of<2>(out.shape, {PerAxis{0, 1}, PerAxis{1, 0}})});
    rows += out.rows();
  }
}

void run_combine(const KernelCall& call) {
  const TensorView& choices = call.inputs[Combine::kChoices];
  const Views results = call.inputs.subspan(Combine::kFirstExpert);
  const TensorView& out = call.outputs[0];
  int64_t rows = 0;
  for (const TensorView& result : results) rows += result.rows();
  require(rows == choices.size(), "the experts' rows are not those that chose them");

  const auto [sorted, route] = Scratch::carve(call.scratch, [&](Scratch& scratch) {
    return std::pair{scratch.take<float>(rows * out.columns()),
                     route_job(scratch, choices.as<int64_t>(), choices, results.size())};
  });
  launch(call, route);
  for (float* to = sorted; const TensorView& result : results) {
    call.queue->copy(Stream::compute, to, result.data, result.bytes());
    to += result.size();
  }
  launch(call, MixJob{sorted, route.places, call.inputs[Combine::kWeights].as<float>(), out.as<float>(), out.rows(),
                      choices.columns(), out.columns()});
}

}  // namespace

std::vector<KernelEntry> routing_kernels() {
  return {{Combine::kName,
           [](const Node& node, const KernelContext&) { return kernel_from(node, Shapes::proved, run_combine); }},
          {Dispatch::kName,
           [](const Node& node, const KernelContext&) { return kernel_from(node, Shapes::to_check, run_dispatch); },
           nullptr, only_second}};
}

}  // namespace planish::cuda
