// A convolution in f32 whose outputs each read one channel. The padded input is split into a plane for each phase of
// the strides. Every tap then reads one of those at a fixed offset, and is a single long loop over all the outputs.

#include "backends/cpu/fused_conv.h"
#include "backends/cpu/kernels.h"
#include "backends/cpu/plane.h"
#include "base/scratch.h"

namespace planish::cpu {
namespace {

constexpr int64_t kMaxDepthwiseStride = 4;

class PhasePlanes {
 public:
  explicit PhasePlanes(const Plane& plane)
      : down_(plane.down), across_(plane.across), height_(length_of(down_)), width_(length_of(across_)) {}

  int64_t width() const { return width_; }
  int64_t size() const { return element_count(std::array{down_.stride, across_.stride, height_, width_}); }
  /// From the first output to the last, with rows `width()` apart.
  int64_t span() const { return (down_.outputs - 1) * width_ + across_.outputs; }

  int64_t offset_of(int64_t row_tap, int64_t column_tap) const {
    const int64_t y = row_tap * down_.dilation;
    const int64_t x = column_tap * across_.dilation;
    const int64_t phase = y % down_.stride * across_.stride + x % across_.stride;
    return (phase * height_ + y / down_.stride) * width_ + x / across_.stride;
  }

  void fill(const float* image, float* planes) const {
    std::fill_n(planes, size(), 0.0F);
    for (int64_t phase = 0; phase < down_.stride * across_.stride; ++phase) {
      const int64_t top = phase / across_.stride - down_.before;
      const int64_t left = phase % across_.stride - across_.before;
      const auto [first_row, end_row] = inside(down_, top, height_);
      const auto [first, end] = inside(across_, left, width_);
      for (int64_t row = first_row, step = across_.stride; row < end_row && first < end; ++row) {
        const float* from = image + (top + row * down_.stride) * across_.inputs + (left + first * step);
        float* to = planes + (phase * height_ + row) * width_ + first;
        for (int64_t i = 0; i < end - first; ++i) to[i] = from[i * step];
      }
    }
  }

 private:
  static int64_t length_of(const WindowAxis& axis) {
    return axis.outputs + (axis.kernel - 1) * axis.dilation / axis.stride;
  }
  // The places of a phase that starts at input `start` which are not padding.
  static std::pair<int64_t, int64_t> inside(const WindowAxis& axis, int64_t start, int64_t length) {
    const auto reaching = [&](int64_t input) {
      return std::min(ceil_div(std::max<int64_t>(input - start, 0), axis.stride), length);
    };
    return {reaching(0), reaching(axis.inputs)};
  }

  WindowAxis down_;
  WindowAxis across_;
  int64_t height_;
  int64_t width_;
};

class DepthwiseKernel final : public Kernel {
 public:
  DepthwiseKernel(const Node& node, const KernelContext& context)
      : isa_(context.isa), op_(FusedConv::of(node).conv), activation_(FusedConv::of(node).activation_kind()) {}

  std::string name() const override { return "Conv depthwise"; }
  bool needs_shapes_checked() const override { return true; }
  Work work(const KernelCall& call) const override {
    return Kernel::work(call) + filter_work(call.outputs[0], call.inputs[1]);
  }

  void run(const KernelCall& call) const override {
    const Plane plane(op_.window, call.inputs[0]);
    const PhasePlanes phases(plane);
    const int64_t outputs = call.inputs[1].shape[0];
    const int64_t per_channel = outputs / op_.groups;
    const float* bias = call.inputs[2].as<float>();
    const float* residual = FusedConv::residual_in(call.inputs);
    const Memory memory = Scratch::carve(call.scratch, [&, threads = call.threads.size()](Scratch& scratch) {
      return Memory{scratch.take<int64_t>(plane.taps()), scratch.take_each<float>(threads, phases.size()),
                    scratch.take_each<float>(threads, phases.span())};
    });
    for (int64_t tap = 0; tap < plane.taps(); ++tap)
      memory.offsets[tap] = phases.offset_of(tap / plane.across.kernel, tap % plane.across.kernel);

    for_each_row(call.threads, call.inputs[0].shape[0] * op_.groups, plane.outputs(), [&](int64_t image, int thread) {
      phases.fill(call.inputs[0].as<float>() + image * plane.inputs(), memory.planes[thread]);
      for (int64_t line = image * per_channel; line < (image + 1) * per_channel; ++line) {
        isa_.sum_taps(
            {memory.planes[thread], memory.offsets, call.inputs[1].as<float>() + line % outputs * plane.taps(),
             plane.taps(), bias ? bias[line % outputs] : 0},
            phases.span(), memory.sums[thread]);
        float* out = call.outputs[0].as<float>() + line * plane.outputs();
        for (int64_t row = 0; row < plane.down.outputs; ++row)
          std::copy_n(memory.sums[thread] + row * phases.width(), plane.across.outputs,
                      out + row * plane.across.outputs);
        if (residual) isa_.scale_shift(out, nullptr, residual + line * plane.outputs(), plane.outputs(), out);
        isa_.activate(activation_, out, plane.outputs(), out);
      }
    });
  }

 private:
  struct Memory {
    int64_t* offsets;
    Scratch::PerThread<float> planes;
    Scratch::PerThread<float> sums;
  };

  const Isa& isa_;
  Conv op_;
  ActivationKind activation_;
};

// With many outputs to a channel, the matrix product is faster.
bool is_depthwise(const Node& node) {
  const Conv op = FusedConv::of(node).conv;
  const Shape& weight = node.inputs[1]->shape();
  return filters_f32_plane(node) && weight[1] == 1 && weight[0].known() && *weight[0].known() / op.groups <= 4 &&
         std::ranges::max(op.window.strides) <= kMaxDepthwiseStride;
}

}  // namespace

std::vector<KernelEntry> depthwise_kernels() {
  return {{Conv::kName, construct<DepthwiseKernel>, is_depthwise},
          {FusedConv::kName, construct<DepthwiseKernel>, is_depthwise}};
}

}  // namespace planish::cpu
