// Resize in f32, in any mode, one axis after the other.

#include "backends/cpu/kernels.h"
#include "base/scratch.h"
#include "ops/indexing.h"
#include "ops/sampling.h"

namespace planish::cpu {
namespace {

void resize_axis(ThreadPool& threads, const float* x, const AxisSplit& from, const Mixtures& mixtures, float outside,
                 float* y) {
  const int64_t inner = from.inner;
  const int64_t outputs = std::ssize(mixtures);
  for_each_row(threads, from.outer, outputs * inner, [&](int64_t outer, int) {
    for (float* row = y + outer * outputs * inner; const std::vector<Share>& shares : mixtures) {
      std::fill_n(row, inner, shares.empty() ? outside : 0);
      for (const Share& share : shares) {
        const float* source = x + from.at(outer, share.index);
        const auto weight = static_cast<float>(share.weight);
        for (int64_t i = 0; i < inner; ++i) row[i] += weight * source[i];
      }
      row += inner;
    }
  });
}

void run_resize(const Resize& op, const KernelCall& call) {
  const TensorView& out = call.outputs[0];
  Index shape(call.inputs[0].shape.begin(), call.inputs[0].shape.end());
  // The last axis first: its rows are single elements, and there are fewer of those before the others have grown.
  std::vector<std::pair<int64_t, Mixtures>> passes;
  for (size_t index = op.axes.size(); index-- > 0;) {
    const int64_t axis = op.axes[index];
    Mixtures mixtures = op.mixtures(call.inputs, index, out.shape[axis]);
    if (!leaves_axis_unchanged(mixtures, shape[axis])) passes.emplace_back(axis, std::move(mixtures));
  }
  int64_t largest = 0;
  for (Index grown = shape; const auto& [axis, mixtures] : passes) {
    largest = std::max(largest, element_count(grown));
    grown[axis] = out.shape[axis];
  }
  const auto spare =
      Scratch::carve(call.scratch, [&](Scratch& scratch) { return scratch.take_each<float>(2, largest); });

  const float* x = call.inputs[0].as<float>();
  if (passes.empty()) std::copy_n(x, out.size(), out.as<float>());
  for (int left = static_cast<int>(passes.size()); const auto& [axis, mixtures] : passes) {
    --left;
    float* y = left == 0 ? out.as<float>() : spare[left % 2];
    resize_axis(call.threads, x, AxisSplit(shape, axis), mixtures, op.extrapolation, y);
    shape[axis] = out.shape[axis];
    x = y;
  }
}

std::unique_ptr<Kernel> make_resize(const Node& node, const KernelContext&) {
  return kernel_from(node, Shapes::to_check,
                     [op = *node.op.as<Resize>()](const KernelCall& call) { run_resize(op, call); });
}

bool resizes_f32(const Node& node) { return takes_plain(node) && node.inputs[0]->type.dtype == DType::f32; }

}  // namespace

std::vector<KernelEntry> resize_kernels() { return {{Resize::kName, make_resize, resizes_f32}}; }

}  // namespace planish::cpu
