#include "backends/cpu/channel_windows.h"

#include "backends/cpu/channels_last.h"
#include "base/scratch.h"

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

/// Calls `body(run, column)` with runs that cover the line. `run` gives the rest of each.
template <class Body>
void for_window_runs(const WindowLine& line, WindowRun run, int64_t weight_step, const Body& body) {
  const auto& [down, across] = line.plane;
  const InsideTaps rows(down, line.y);
  run.x = line.x;
  run.x_step = across.stride * line.channels;
  run.channels = line.channels;
  for (int64_t x = line.first; x < line.end; x += run.places) {
    const InsideTaps columns(across, x);
    run.places = 1;
    if (columns.first == 0 && columns.end == across.kernel) {
      const int64_t room = across.inputs - 1 - across.input_at(x, across.kernel - 1);
      run.places = std::min(line.end - x, room / across.stride + 1);
    }
    WindowRun::Tap* tap = line.taps;
    for (int64_t i = rows.first; i < rows.end; ++i)
      for (int64_t j = columns.first, start = line.offset_of(down.input_at(line.y, i)); j < columns.end; ++j)
        *tap++ = {start + across.input_at(x, j) * line.channels, (i * across.kernel + j) * weight_step};
    run.taps = {line.taps, tap};
    body(run, x);
  }
}

/// Calls `body(line, place of its column 0)` on all threads, with lines that cover the result.
template <class Body>
void for_window_lines(const KernelCall& call, const WindowSpec& window, const Body& body) {
  const Plane plane = Plane::of_channels_last(window, call.inputs[0]);
  const int64_t channels = call.inputs[0].columns();
  const int64_t width = plane.across.outputs;
  const auto lists = Scratch::carve(call.scratch, [&](Scratch& scratch) {
    return scratch.take_each<WindowRun::Tap>(call.threads.size(), plane.taps());
  });
  const int64_t lines = call.inputs[0].shape[0] * plane.down.outputs;
  // A signal is one long line.
  const int64_t parts = ceil_div(width, std::max<int64_t>(kElementsPerTask * 4 / channels, 6));
  const int64_t length = ceil_div(width, parts);
  for_each_row(call.threads, lines * parts, length * channels, [&](int64_t task, int thread) {
    const int64_t line = task / parts;
    const float* image = call.inputs[0].as<float>() + line / plane.down.outputs * plane.inputs() * channels;
    const int64_t first = std::min(width, task % parts * length);
    body(WindowLine{plane, line % plane.down.outputs, first, std::min(width, first + length), image, plane.down.inputs,
                    channels, lists[thread]},
         line * width);
  });
}

class ChannelFilterKernel final : public Kernel {
 public:
  ChannelFilterKernel(const Node& node, const KernelContext& context)
      : window_(node.op.as<FusedConv>()->conv.window),
        filter_(*node.op.as<FusedConv>(), *node.inputs[FusedConv::kWeight], context.isa) {}

  std::string name() const override { return "Conv depthwise"; }
  bool needs_shapes_checked() const override { return true; }
  Work work(const KernelCall& call) const override { return Kernel::work(call) + filter_.work(call.outputs[0].rows()); }

  void run(const KernelCall& call) const override {
    const FloatRows out{call.outputs[0].as<float>(), call.outputs[0].columns()};
    const ConstRows residual{call.inputs[FusedConv::kResidual].as<float>(), out.stride};
    for_window_lines(call, window_, [&](const WindowLine& line, int64_t place) {
      filter_.apply(line, 0, call.inputs[FusedConv::kBias].as<float>(), residual.from(place), out.from(place));
    });
  }

 private:
  WindowSpec window_;
  ChannelFilter filter_;
};

std::unique_ptr<Kernel> make_channel_pool(const Node& node, const KernelContext& context) {
  const Pool& pool = node.op.as<ChannelsLastPool>()->pool;
  return kernel_from(node, Shapes::to_check, [&isa = context.isa, pool](const KernelCall& call) {
    const bool counts_padding = pool.function == "padded_mean";
    const WindowRun form{.join = pool.function == "max" ? WindowRun::Join::max : WindowRun::Join::sum};
    const FloatRows out{call.outputs[0].as<float>(), call.outputs[0].columns()};
    for_window_lines(call, pool.window, [&](const WindowLine& line, int64_t place) {
      for_window_runs(line, form, 0, [&](WindowRun run, int64_t x) {
        const int64_t padded = padded_taps(line.plane.down, line.y) * padded_taps(line.plane.across, x);
        run.factor = 1 / static_cast<float>(counts_padding ? padded : std::ssize(run.taps));
        isa.join_windows(run, out.from(place + x));
      });
    });
  });
}

bool is_channel_filter(const Node& node) {
  const FusedConv& op = *node.op.as<FusedConv>();
  return op.channels_last && op.conv.groups > 1;
}

}  // namespace

ChannelFilter::ChannelFilter(const FusedConv& op, const Value& filter, const Isa& isa)
    : isa_(isa), finish_(op.finish()), channels_(op.conv.groups) {
  const std::span weights = filter.constant->codes().values<float>();
  const int64_t taps = element_count(op.conv.window.kernel);
  by_tap_.resize(weights.size());
  for (int64_t i = 0; i < std::ssize(weights); ++i) by_tap_[i % taps * channels_ + i / taps] = weights[i];
}

void ChannelFilter::apply(const WindowLine& line, int64_t channel, const float* bias, ConstRows residual,
                          FloatRows out) const {
  const auto& [down, across] = line.plane;
  const bool is_only_bounded = !residual.data && finish_.activation == ActivationKind::identity;
  const WindowRun form{.join = WindowRun::Join::weighted_sum,
                       .weights = by_tap_.data() + channel,
                       .bias = bias ? bias + channel : nullptr,
                       .bounds = is_only_bounded ? finish_.bounds : Bounds{}};
  const FloatRows y = out.from(line.first, channel);
  if (down.kernel == 3 && across.kernel == 3 && across.dilation == 1 && across.stride <= 2) {
    SlidingSquare square{.first = across.input_at(line.first, 0),
                         .inputs = across.inputs,
                         .stride = across.stride,
                         .places = line.end - line.first,
                         .channels = line.channels,
                         .weights = {form.weights, channels_},
                         .bias = form.bias,
                         .bounds = form.bounds};
    const InsideTaps rows(down, line.y);
    for (int64_t i = rows.first; i < rows.end; ++i) square.lines[i] = line.x + line.offset_of(down.input_at(line.y, i));
    isa_.slide_square(square, y);
  } else {
    for_window_runs(line, form, channels_,
                    [&](const WindowRun& run, int64_t x) { isa_.join_windows(run, out.from(x, channel)); });
  }
  if (is_only_bounded) return;
  Finish rest = finish_;
  rest.before = residual.from(line.first, channel);
  isa_.finish(y, line.end - line.first, line.channels, rest, y);
}

std::vector<KernelEntry> channel_window_kernels() {
  return {{FusedConv::kName, construct<ChannelFilterKernel>, is_channel_filter},
          {ChannelsLastPool::kName, make_channel_pool}};
}

}  // namespace planish::cpu
