// Windows that keep the channels of a channels-last image apart: depthwise convolution and pooling.

#include "backends/cpu/channels_last.h"
#include "backends/cpu/fused_conv.h"
#include "backends/cpu/plane.h"
#include "backends/cpu/scratch.h"

namespace planish::cpu {
namespace {

// The taps of a window that lie inside the image.
struct InsideTaps {
  int64_t first;
  int64_t end;

  InsideTaps(const WindowAxis& axis, int64_t output) {
    const auto reaching = [&](int64_t input) {
      const int64_t distance = std::max<int64_t>(input - axis.input_at(output, 0), 0);
      return std::min(axis.dilation == 1 ? distance : ceil_div(distance, axis.dilation), axis.kernel);
    };
    first = reaching(0);
    end = reaching(axis.inputs);
  }
  bool operator==(const InsideTaps&) const = default;
};

int64_t padded_taps(const WindowAxis& axis, int64_t output) {
  return std::min(axis.kernel, axis.inputs + axis.after - axis.input_at(output, 0));
}

/// Calls `body(run, first place, y, x)` with runs that cover the result. `form` gives the rest of each.
template <class Body>
void for_window_runs(const KernelCall& call, const Plane& plane, const WindowRun& form, const Body& body) {
  const int64_t channels = call.inputs[0].columns();
  const WindowAxis& across = plane.across;
  const auto lists = Scratch::carve(call.scratch, [&](Scratch& scratch) {
    return scratch.take_each<WindowRun::Tap>(call.threads.size(), plane.taps());
  });
  const int64_t lines = call.inputs[0].shape[0] * plane.down.outputs;
  // A signal is one long line.
  const int64_t longest = std::max<int64_t>(kElementsPerTask * 4 / channels, 6);
  const int64_t parts = ceil_div(across.outputs, longest);
  const int64_t length = ceil_div(across.outputs, parts);
  for_each_row(call.threads, lines * parts, length * channels, [&](int64_t task, int thread) {
    const int64_t line = task / parts;
    const int64_t y = line % plane.down.outputs;
    const InsideTaps rows(plane.down, y);
    const int64_t end = std::min(across.outputs, (task % parts + 1) * length);
    WindowRun run = form;
    run.x = call.inputs[0].as<float>() + line / plane.down.outputs * plane.inputs() * channels;
    run.x_step = across.stride * channels;
    run.channels = channels;
    for (int64_t x = task % parts * length; x < end; x += run.places) {
      const InsideTaps columns(across, x);
      run.places = 1;
      if (columns.first == 0 && columns.end == across.kernel) {
        const int64_t room = across.inputs - 1 - across.input_at(x, across.kernel - 1);
        run.places = std::min(end - x, room / across.stride + 1);
      }
      WindowRun::Tap* tap = lists[thread];
      for (int64_t i = rows.first; i < rows.end; ++i)
        for (int64_t j = columns.first; j < columns.end; ++j)
          *tap++ = {(plane.down.input_at(y, i) * across.inputs + across.input_at(x, j)) * channels,
                    (i * across.kernel + j) * channels};
      run.taps = {lists[thread], tap};
      body(run, line * across.outputs + x, y, x);
    }
  });
}

class ChannelFilterKernel final : public Kernel {
 public:
  ChannelFilterKernel(const Node& node, const KernelContext& context)
      : isa_(context.isa), op_(*node.op.as<FusedConv>()), finish_(op_.finish()) {
    const std::span filter = node.inputs[FusedConv::kWeight]->constant->codes().values<float>();
    const int64_t taps = element_count(op_.conv.window.kernel);
    by_tap_.resize(filter.size());
    for (int64_t i = 0; i < std::ssize(filter); ++i) by_tap_[i % taps * op_.conv.groups + i / taps] = filter[i];
  }

  std::string name() const override { return "Conv depthwise"; }
  bool needs_shapes_checked() const override { return true; }
  Work work(const KernelCall& call) const override {
    return Kernel::work(call) + Work{2 * static_cast<double>(call.outputs[0].rows() * std::ssize(by_tap_))};
  }

  void run(const KernelCall& call) const override {
    const FloatRows out{call.outputs[0].as<float>(), op_.conv.groups};
    Finish rest = finish_;
    rest.before = {call.inputs[FusedConv::kResidual].as<float>(), out.stride};
    const bool is_only_bounded = !rest.before.data && rest.activation == ActivationKind::identity;
    const WindowRun form{.join = WindowRun::Join::weighted_sum,
                         .weights = by_tap_.data(),
                         .bias = call.inputs[FusedConv::kBias].as<float>(),
                         .bounds = is_only_bounded ? rest.bounds : Bounds{}};
    for_window_runs(call, Plane::of_channels_last(op_.conv.window, call.inputs[0]), form,
                    [&](const WindowRun& run, int64_t place, int64_t, int64_t) {
                      isa_.join_windows(run, out.row(place));
                      if (!is_only_bounded)
                        isa_.finish(out.from(place), run.places, out.stride, rest.from(place, 0), out.from(place));
                    });
  }

 private:
  const Isa& isa_;
  FusedConv op_;
  Finish finish_;
  std::vector<float> by_tap_;
};

std::unique_ptr<Kernel> make_channel_pool(const Node& node, const KernelContext& context) {
  const Pool& pool = node.op.as<ChannelsLastPool>()->pool;
  return kernel_from(node, Shapes::to_check, [&isa = context.isa, pool](const KernelCall& call) {
    const Plane plane = Plane::of_channels_last(pool.window, call.inputs[0]);
    const bool counts_padding = pool.function == "padded_mean";
    const WindowRun form{.join = pool.function == "max" ? WindowRun::Join::max : WindowRun::Join::sum};
    for_window_runs(call, plane, form, [&](WindowRun run, int64_t place, int64_t y, int64_t x) {
      run.factor = 1 / static_cast<float>(counts_padding ? padded_taps(plane.down, y) * padded_taps(plane.across, x)
                                                         : std::ssize(run.taps));
      isa.join_windows(run, call.outputs[0].as<float>() + place * run.channels);
    });
  });
}

bool is_channel_filter(const Node& node) {
  const FusedConv& op = *node.op.as<FusedConv>();
  return op.channels_last && op.conv.groups > 1;
}

}  // namespace

std::vector<KernelEntry> channel_window_kernels() {
  return {{FusedConv::kName, construct<ChannelFilterKernel>, is_channel_filter},
          {ChannelsLastPool::kName, make_channel_pool}};
}

}  // namespace planish::cpu
