// Kernels that slide a window over images.

#include "backends/cuda/plugin/kernels/threads.h"

namespace planish::cuda {
namespace {

using Triple = SlidingWindow::Triple;

constexpr int64_t volume(const Triple& lengths) { return int64_t{lengths[0]} * lengths[1] * lengths[2]; }

PLANISH_DEVICE Triple take_coordinates(int64_t& rest, const Triple& lengths) {
  Triple coordinates;
  PLANISH_UNROLL
  for (int axis = 2; axis >= 0; --axis) coordinates[axis] = static_cast<int>(take_coordinate(rest, lengths[axis]));
  return coordinates;
}

struct WindowTap {
  int64_t input = 0;  ///< In its plane.
  bool is_inside = true;
  bool is_within_padding = true;

  PLANISH_DEVICE WindowTap(const SlidingWindow& window, const Triple& output, const Triple& tap) {
    PLANISH_UNROLL
    for (int axis = 0; axis < 3; ++axis) {
      const int64_t at = int64_t{output[axis]} * window.stride[axis] - window.before[axis] +
                         int64_t{tap[axis]} * window.dilation[axis];
      is_inside &= at >= 0 && at < window.inputs[axis];
      is_within_padding &= at - window.after[axis] < window.inputs[axis];
      if (is_inside) input = input * window.inputs[axis] + at;
    }
  }
};

PLANISH_KERNEL(kThreads, 1) pool(PoolJob job) {
  const SlidingWindow& window = job.window;
  for_each_element(window.batch * window.channels * volume(window.outputs), [&](int64_t place) {
    int64_t plane = place;
    const Triple output = take_coordinates(plane, window.outputs);
    const float* x = job.x + plane * volume(window.inputs);
    const bool wants_max = job.kind == PoolJob::Kind::max;
    float result = wants_max ? -INFINITY : 0;
    float count = 0;
    for (int z = 0; z < window.kernel[0]; ++z) {
      for (int y = 0; y < window.kernel[1]; ++y) {
        for (int column = 0; column < window.kernel[2]; ++column) {
          const WindowTap tap(window, output, {z, y, column});
          if (tap.is_inside) result = wants_max ? Larger{}(result, x[tap.input]) : result + x[tap.input];
          count += job.kind == PoolJob::Kind::mean ? tap.is_inside : tap.is_within_padding;
        }
      }
    }
    job.out[place] = wants_max || job.kind == PoolJob::Kind::sum ? result : result / count;
  });
}

constexpr int64_t patch_elements(const SlidingWindow& window) {
  return window.batch * volume(window.outputs) * volume(window.kernel) * window.channels;
}

PLANISH_KERNEL(kThreads) cut_patches(PatchesJob job) {
  const SlidingWindow& window = job.window;
  for_each_element(patch_elements(window), [&](int64_t place) {
    int64_t image = place;
    const int64_t channel = take_coordinate(image, window.channels);
    const Triple offset = take_coordinates(image, window.kernel);
    const WindowTap tap(window, take_coordinates(image, window.outputs), offset);
    job.out[place] = tap.is_inside ? job.x[(image * window.channels + channel) * volume(window.inputs) + tap.input] : 0;
  });
}

/// The place whose window has `tap` on `input`, in its plane; negative if there is none.
PLANISH_DEVICE int64_t place_reaching(const SlidingWindow& window, const Triple& input, const Triple& tap) {
  int64_t place = 0;
  PLANISH_UNROLL
  for (int axis = 0; axis < 3; ++axis) {
    int64_t at = int64_t{input[axis]} + window.before[axis] - int64_t{tap[axis]} * window.dilation[axis];
    if (at < 0 || take_coordinate(at, window.stride[axis]) != 0 || at >= window.outputs[axis]) return -1;
    place = place * window.outputs[axis] + at;
  }
  return place;
}

PLANISH_KERNEL(kThreads, 1) spread_windows(TransposedConvolutionJob job) {
  const SlidingWindow& window = job.window;
  const int64_t filters = window.channels / job.groups;
  const int64_t depth = job.x_channels / job.groups;
  const int64_t taps = volume(window.kernel);
  const int64_t plane = volume(window.outputs);
  for_each_element(window.batch * window.channels * volume(window.inputs), [&](int64_t result) {
    int64_t image = result;
    const Triple input = take_coordinates(image, window.inputs);
    const int64_t channel = take_coordinate(image, window.channels);
    const int64_t first = channel / filters * depth;
    const float* x = job.x + (image * job.x_channels + first) * plane;
    const float* weight = job.weight + (first * filters + channel % filters) * taps;
    float sum = job.bias ? job.bias[channel] : 0;
    for (int64_t tap = 0; tap < taps; ++tap) {
      int64_t rest = tap;
      const int64_t place = place_reaching(window, input, take_coordinates(rest, window.kernel));
      for (int64_t k = 0; place >= 0 && k < depth; ++k)
        sum = fmaf(x[k * plane + place], weight[k * filters * taps + tap], sum);
    }
    job.out[result] = sum;
  });
}

PLANISH_KERNEL(kThreads) resample(ResizeJob job) {
  const Lines& lines = job.lines;
  for_each_element(lines.outer * job.outputs * lines.inner, [&](int64_t result) {
    int64_t outer = result;
    const int64_t within = take_coordinate(outer, lines.inner);
    const ResizeJob::Share* shares = job.shares + take_coordinate(outer, job.outputs) * job.taps;
    float sum = shares[0].index < 0 ? job.outside : 0;
    for (int tap = 0; tap < job.taps && shares[tap].index >= 0; ++tap)
      sum += shares[tap].weight * lines.x[(outer * lines.length + shares[tap].index) * lines.inner + within];
    job.out[result] = sum;
  });
}

}  // namespace

void enqueue(const Launcher& launcher, const TransposedConvolutionJob& job) {
  start_on_elements(launcher, spread_windows, job.window.batch * job.window.channels * volume(job.window.inputs), job);
}

void enqueue(const Launcher& launcher, const ResizeJob& job) {
  start_on_elements(launcher, resample, job.lines.outer * job.outputs * job.lines.inner, job);
}

void enqueue(const Launcher& launcher, const PoolJob& job) {
  start_on_elements(launcher, pool, job.window.batch * job.window.channels * volume(job.window.outputs), job);
}

void enqueue(const Launcher& launcher, const PatchesJob& job) {
  start_on_elements(launcher, cut_patches, patch_elements(job.window), job);
}

}  // namespace planish::cuda
