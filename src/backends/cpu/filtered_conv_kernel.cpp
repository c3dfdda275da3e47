// A task makes a few lines of some channels at a time, and filters them while they are in its cache.

#include <numeric>

#include "backends/cpu/channel_windows.h"
#include "backends/cpu/patch_product.h"

namespace planish::cpu {
namespace {

class FilteredConvKernel final : public Kernel {
 public:
  FilteredConvKernel(const Node& node, const KernelContext& context)
      : op_(*node.op.as<FilteredConv>()),
        product_(op_.first, node, context),
        filter_(op_.filter, *node.inputs[FilteredConv::kFilter], context.isa) {}

  std::string name() const override { return product_.name() + ", depthwise"; }
  bool needs_shapes_checked() const override { return true; }
  Work work(const KernelCall& call) const override {
    const TensorView& x = call.inputs[0];
    return product_.work(x.shape[0] * Plane::of_channels_last(op_.first.conv.window, x).outputs()) +
           filter_.work(call.outputs[0].rows()) +
           Work{.bytes = static_cast<double>(x.bytes() + call.outputs[0].bytes())};
  }

  void run(const KernelCall& call) const override {
    Job job = Scratch::carve(call.scratch, [&](Scratch& scratch) { return lay_out(scratch, call); });
    while (product_.prepare_next(job.patches))
      call.threads.for_each(job.patches.images * job.bands * job.shares, [&](int64_t task, int thread) {
        run_band(job, task / job.shares / job.bands, task / job.shares % job.bands, task % job.shares, thread);
      });
  }

 private:
  struct Job {
    PatchProduct::Job patches;
    Plane plane;
    int64_t bands = 1;
    int64_t shares = 1;
    int64_t share_width = 0;
    int64_t lines_at_a_time = 0;
    int64_t held_lines = 0;
    Scratch::PerThread<float> lines{};
    Scratch::PerThread<WindowRun::Tap> taps{};
  };

  Job lay_out(Scratch& scratch, const KernelCall& call) const {
    // Neighbouring bands both make the lines at their edge.
    constexpr int64_t kBandHeightInOverlaps = 3;
    constexpr int64_t kHeldFloats = 48 << 10;
    const PatchProduct::Job patches = product_.lay_out(scratch, call);
    const int64_t channels = product_.outputs();
    const std::array shape{patches.together, patches.down.outputs, patches.across.outputs, channels};
    Job job{patches, Plane::of_channels_last(op_.filter.conv.window, {nullptr, DType::f32, shape})};
    const WindowAxis& down = job.plane.down;
    const int64_t width = std::max<int64_t>(job.plane.across.inputs, 1);
    const int64_t reach = (down.kernel - 1) * down.dilation + 1;
    job.lines_at_a_time = ceil_div(PatchProduct::kMaxPlaces / 2, width);
    const int64_t needed_lines = std::min(job.lines_at_a_time + reach - 1, std::max<int64_t>(down.inputs, 1));
    job.held_lines = round_up(needed_lines, job.lines_at_a_time);

    const int threads = call.threads.size();
    const int64_t parts = threads / std::gcd<int64_t>(threads, patches.together);
    const int64_t most_bands = down.inputs / std::max(kBandHeightInOverlaps * (reach - down.stride), down.stride);
    job.bands = std::clamp<int64_t>(most_bands, 1, parts);
    const int64_t wanted_shares = ceil_div(parts, job.bands);
    const int64_t shares = round_up(ceil_div(job.held_lines * width * channels, kHeldFloats), wanted_shares);
    job.share_width = round_up(ceil_div(channels, shares), kStripWidth);
    job.shares = ceil_div(channels, job.share_width);
    job.lines = scratch.take_each<float>(threads, job.held_lines * width * job.share_width);
    job.taps = scratch.take_each<WindowRun::Tap>(threads, job.plane.taps());
    return job;
  }

  void run_band(const Job& job, int64_t image, int64_t band, int64_t share, int thread) const {
    const auto& [down, across] = job.plane;
    const KernelCall& call = *job.patches.call;
    const int64_t channel = share * job.share_width;
    const int64_t channels = std::min(job.share_width, product_.outputs() - channel);
    const FloatRows lines{job.lines[thread], channels};
    const FloatRows out = FloatRows{call.outputs[0].as<float>(), product_.outputs()}.from(
        (job.patches.first_image + image) * job.plane.outputs());
    const auto end_of_inputs = [&](int64_t y) { return std::min(down.inputs, down.input_at(y, down.kernel - 1) + 1); };

    const int64_t end = down.outputs * (band + 1) / job.bands;
    for (int64_t y = down.outputs * band / job.bands, made = 0; y < end; ++y) {
      for (made = std::max(made, down.input_at(y, 0)); made < end_of_inputs(y) && across.inputs > 0;) {
        const int64_t count = std::min(job.lines_at_a_time - made % job.lines_at_a_time, end_of_inputs(end - 1) - made);
        product_.multiply(job.patches, {(image * down.inputs + made) * across.inputs, count * across.inputs},
                          {channel, channels}, lines.from(made % job.held_lines * across.inputs), thread);
        made += count;
      }
      filter_.apply({job.plane, y, 0, across.outputs, lines.data, job.held_lines, channels, job.taps[thread]}, channel,
                    call.inputs[FilteredConv::kFilterBias].as<float>(), {}, out.from(y * across.outputs));
    }
  }

  FilteredConv op_;
  PatchProduct product_;
  ChannelFilter filter_;
};

}  // namespace

std::vector<KernelEntry> filtered_conv_kernels() { return {{FilteredConv::kName, construct<FilteredConvKernel>}}; }

}  // namespace planish::cpu
