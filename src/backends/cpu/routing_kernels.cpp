// Kernels that pick experts, and take rows to them and back.

#include <numeric>

#include "backends/cpu/kernels.h"
#include "base/scratch.h"
#include "ops/checks.h"
#include "ops/experts.h"
#include "ops/selection.h"

namespace planish::cpu {
namespace {

// For each choice, its row among those of its expert. `parts` are the experts' rows.
const int64_t* rows_in_experts(const KernelCall& call, const TensorView& choices, Views parts) {
  int64_t* rows = Scratch::carve(
      call.scratch, [&](Scratch& scratch) { return scratch.take<int64_t>(choices.size() + std::ssize(parts)); });
  const std::span counts(rows + choices.size(), parts.size());
  std::ranges::fill(counts, 0);
  for (int64_t slot = 0, slots = choices.size(); slot < slots; ++slot) {
    const int64_t expert = choices.as<int64_t>()[slot];
    require(expert >= 0 && expert < std::ssize(parts) && counts[expert] < parts[expert].shape[0],
            "the choices do not fit the experts' rows");
    rows[slot] = counts[expert]++;
  }
  return rows;
}

void run_dispatch(const KernelCall& call) {
  const TensorView& choices = call.inputs[1];
  const int64_t width = call.inputs[0].columns();
  const int64_t* rows = rows_in_experts(call, choices, call.outputs);
  for_each_row(call.threads, choices.size(), width, [&](int64_t slot, int) {
    std::copy_n(call.inputs[0].as<float>() + slot / choices.columns() * width, width,
                call.outputs[choices.as<int64_t>()[slot]].as<float>() + rows[slot] * width);
  });
}

void run_combine(const KernelCall& call) {
  const TensorView& choices = call.inputs[Combine::kChoices];
  const Views parts = call.inputs.subspan(Combine::kFirstExpert);
  const int64_t width = call.outputs[0].columns();
  const int64_t* rows = rows_in_experts(call, choices, parts);
  for_each_row(call.threads, choices.rows(), width * choices.columns(), [&](int64_t row, int) {
    float* sum = call.outputs[0].as<float>() + row * width;
    std::fill_n(sum, width, 0.0F);
    for (int64_t slot = row * choices.columns(); slot < (row + 1) * choices.columns(); ++slot) {
      const float* part = parts[choices.as<int64_t>()[slot]].as<float>() + rows[slot] * width;
      const float weight = call.inputs[Combine::kWeights].as<float>()[slot];
      for (int64_t i = 0, count = width; i < count; ++i) sum[i] += weight * part[i];
    }
  });
}

void run_top_k(const KernelCall& call) {
  const int64_t width = call.inputs[0].columns();
  const int64_t kept = call.outputs[0].columns();
  const auto orders = Scratch::carve(
      call.scratch, [&](Scratch& scratch) { return scratch.take_each<int64_t>(call.threads.size(), width); });
  for_each_row(call.threads, call.inputs[0].rows(), width, [&](int64_t row, int thread) {
    const float* x = call.inputs[0].as<float>() + row * width;
    const auto above = [&](int64_t a, int64_t b) { return x[a] > x[b] || (std::isnan(x[a]) && !std::isnan(x[b])); };
    int64_t* order = orders[thread];
    std::iota(order, order + width, 0);
    std::partial_sort(order, order + kept, order + width,
                      [&](int64_t a, int64_t b) { return above(a, b) || (a < b && !above(b, a)); });
    for (int64_t rank = 0; rank < kept; ++rank) {
      call.outputs[0].as<float>()[row * kept + rank] = x[order[rank]];
      call.outputs[1].as<int64_t>()[row * kept + rank] = order[rank];
    }
  });
}

bool picks_largest_of_rows(const Node& node) {
  const TopK& op = *node.op.as<TopK>();
  const TensorType& x = node.inputs[0]->type;
  return takes_plain(node) && x.dtype == DType::f32 && op.largest && checked_axis(op.axis, x.rank()) == x.rank() - 1;
}

template <void (*kRun)(const KernelCall&), Shapes kShapes>
std::unique_ptr<Kernel> make_routing(const Node& node, const KernelContext&) {
  return kernel_from(node, kShapes, kRun);
}

}  // namespace

std::vector<KernelEntry> routing_kernels() {
  return {
      {Combine::kName, make_routing<run_combine, Shapes::proved>, takes_plain},
      {Dispatch::kName, make_routing<run_dispatch, Shapes::to_check>, takes_plain},
      {TopK::kName, make_routing<run_top_k, Shapes::to_check>, picks_largest_of_rows},
  };
}

}  // namespace planish::cpu
