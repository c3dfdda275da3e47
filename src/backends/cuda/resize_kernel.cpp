#include "backends/cuda/kernels.h"
#include "base/scratch.h"
#include "ops/indexing.h"
#include "ops/sampling.h"

namespace planish::cuda {
namespace {

/// One axis after the other. The host works out what each place is mixed from, so every mode takes one kernel.
class ResizeKernel final : public Kernel {
 public:
  explicit ResizeKernel(Resize op) : op_(std::move(op)) {}

  std::string name() const override { return "Resize"; }
  bool needs_shapes_checked() const override { return true; }
  bool can_be_recorded() const override { return false; }

  void run(const KernelCall& call) const override {
    const TensorView& out = call.outputs[0];
    Index shape(call.inputs[0].shape.begin(), call.inputs[0].shape.end());
    std::vector<ResizeJob> passes;
    std::vector<ResizeJob::Share> shares;
    int64_t largest = 0;
    for (size_t index = op_.axes.size(); index-- > 0;) {
      const int64_t axis = op_.axes[index];
      const AxisSplit split(shape, axis);
      const Mixtures mixtures = op_.mixtures(call.inputs, index, out.shape[axis]);
      if (!leaves_axis_unchanged(mixtures, split.length)) {
        const int taps = append_shares(mixtures, shares);
        passes.push_back({{nullptr, split.outer, split.length, split.inner}, out.shape[axis], taps, op_.extrapolation});
      }
      shape[axis] = out.shape[axis];
      largest = std::max(largest, element_count(shape));
    }
    if (passes.empty()) return call.queue->copy(Stream::compute, out.data, call.inputs[0].data, out.bytes());

    auto [next_shares, spare] = Scratch::carve(call.scratch, [&](Scratch& scratch) {
      return std::pair{scratch.take<ResizeJob::Share>(std::ssize(shares)), scratch.take_each<float>(2, largest)};
    });
    call.queue->copy(Stream::compute, next_shares, shares.data(), std::span(shares).size_bytes());
    const float* x = call.inputs[0].as<float>();
    for (int left = static_cast<int>(passes.size()); ResizeJob & pass : passes) {
      pass.lines.x = x;
      pass.shares = std::exchange(next_shares, next_shares + pass.outputs * pass.taps);
      x = pass.out = --left == 0 ? out.as<float>() : spare[left % 2];
      launch(call, pass);
    }
  }

 private:
  /// Returns how many each output has.
  static int append_shares(const Mixtures& mixtures, std::vector<ResizeJob::Share>& all) {
    size_t taps = 1;
    for (const std::vector<Share>& shares : mixtures) taps = std::max(taps, shares.size());
    for (const std::vector<Share>& shares : mixtures) {
      for (const Share& share : shares) all.push_back({share.index, static_cast<float>(share.weight)});
      all.resize(all.size() + taps - shares.size());
    }
    return static_cast<int>(taps);
  }

  Resize op_;
};

std::unique_ptr<Kernel> make_resize(const Node& node, const KernelContext&) {
  return std::make_unique<ResizeKernel>(*node.op.as<Resize>());
}

}  // namespace

std::vector<KernelEntry> resize_kernels() { return {{Resize::kName, make_resize, first_is_f32, all_but_first}}; }

}  // namespace planish::cuda
