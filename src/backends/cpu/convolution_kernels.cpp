// Convolution and pooling of channels-first f32 images, for what has no channels-last kernel. A convolution gathers the
// inputs of 16 outputs into a panel, and multiplies the weights by it where they lie.

#include <cmath>
#include <cstring>

#include "backends/cpu/fused_conv.h"
#include "backends/cpu/kernels.h"
#include "backends/cpu/plane.h"
#include "base/scratch.h"
#include "ops/convolution.h"

namespace planish::cpu {
namespace {

template <class Definition>
class WindowKernel : public Kernel {
 public:
  WindowKernel(const Node& node, const KernelContext& context) : WindowKernel(*node.op.as<Definition>(), context) {}
  WindowKernel(Definition op, const KernelContext& context) : isa_(context.isa), op_(std::move(op)) {}
  std::string name() const override { return std::string(Definition::kName); }
  bool needs_shapes_checked() const override { return true; }

 protected:
  const Isa& isa_;
  Definition op_;
};

struct PanelScratch {
  Scratch::PerThread<int64_t> places;
  Scratch::PerThread<float> panel;
  Scratch::PerThread<float> sums;

  static PanelScratch carve(const KernelCall& call, int64_t taps, int64_t depth, int64_t rows) {
    return Scratch::carve(call.scratch, [&, threads = call.threads.size()](Scratch& scratch) {
      return PanelScratch{scratch.take_each<int64_t>(threads, taps * kPanelWidth),
                          scratch.take_each<float>(threads, depth * kPanelWidth),
                          scratch.take_each<float>(threads, rows * kPanelWidth)};
    });
  }
};

class ConvKernel final : public WindowKernel<Conv> {
 public:
  ConvKernel(const Node& node, const KernelContext& context)
      : WindowKernel(FusedConv::of(node).conv, context), activation_(FusedConv::of(node).activation_kind()) {}

  Work work(const KernelCall& call) const override {
    return Kernel::work(call) + filter_work(call.outputs[0], call.inputs[1]);
  }

  void run(const KernelCall& call) const override {
    const Plane plane(op_.window, call.inputs[0]);
    const int64_t channels = call.inputs[1].shape[1];
    const int64_t rows = call.inputs[1].shape[0] / op_.groups;
    const int64_t depth = channels * plane.taps();
    const int64_t panels = ceil_div(plane.outputs(), kPanelWidth);
    const PanelScratch scratch = PanelScratch::carve(call, plane.taps(), depth, rows);
    const float* bias = call.inputs[2].as<float>();
    const float* residual = FusedConv::residual_in(call.inputs);

    call.threads.for_each(call.inputs[0].shape[0] * panels, [&](int64_t task, int thread) {
      const int64_t first = task % panels * kPanelWidth;
      const int64_t lanes = std::min(kPanelWidth, plane.outputs() - first);
      plane.find_inputs(first, scratch.places[thread]);
      for (int64_t group = 0; group < op_.groups; ++group) {
        const int64_t image = task / panels * op_.groups + group;
        gather(plane, call.inputs[0].as<float>() + image * channels * plane.inputs(), channels, scratch.places[thread],
               scratch.panel[thread]);
        const FloatRows sums{scratch.sums[thread], kPanelWidth};
        isa_.multiply_panel(
            {call.inputs[1].as<float>() + group * rows * depth, depth, scratch.panel[thread], rows, depth, sums});
        const auto place_of = [&](int64_t row) { return (image * rows + row) * plane.outputs() + first; };
        for (int64_t row = 0; row < rows; ++row) {
          const float shift = bias ? bias[group * rows + row] : 0;
          for (int64_t lane = 0; lane < kPanelWidth; ++lane) sums.row(row)[lane] += shift;
          if (residual) isa_.scale_shift(sums.row(row), nullptr, residual + place_of(row), lanes, sums.row(row));
        }
        isa_.activate(activation_, sums.data, rows * kPanelWidth, sums.data);
        for (int64_t row = 0; row < rows; ++row)
          std::copy_n(sums.row(row), lanes, call.outputs[0].as<float>() + place_of(row));
      }
    });
  }

 private:
  static void gather(const Plane& plane, const float* x, int64_t channels, const int64_t* places, float* panel) {
    for (int64_t tap = 0; tap < plane.taps(); ++tap, places += kPanelWidth) {
      const auto is_gap = [](int64_t place, int64_t next) { return next != place + 1; };
      const bool is_run =
          places[0] >= 0 && std::adjacent_find(places, places + kPanelWidth, is_gap) == places + kPanelWidth;
      for (int64_t channel = 0; channel < channels; ++channel) {
        const float* from = x + channel * plane.inputs();
        float* to = panel + (channel * plane.taps() + tap) * kPanelWidth;
        if (is_run)
          std::memcpy(to, from + places[0], kPanelWidth * sizeof(float));
        else
          for (int64_t lane = 0; lane < kPanelWidth; ++lane) to[lane] = places[lane] < 0 ? 0 : from[places[lane]];
      }
    }
  }

  ActivationKind activation_;
};

// A task owns a few output channels, so that no two threads add to one place.
class ConvTransposeKernel final : public WindowKernel<ConvTranspose> {
 public:
  using WindowKernel::WindowKernel;

  Work work(const KernelCall& call) const override {
    return Kernel::work(call) + filter_work(call.inputs[0], call.inputs[1]);
  }

  void run(const KernelCall& call) const override {
    constexpr int64_t kChannelsPerTask = 12;
    const Plane plane(op_, call.inputs[0]);
    const int64_t depth = call.inputs[1].shape[0] / op_.groups;
    const int64_t channels = call.inputs[1].shape[1];
    const int64_t parts = ceil_div(channels, kChannelsPerTask);
    const PanelScratch scratch = PanelScratch::carve(call, plane.taps(), depth, kChannelsPerTask * plane.taps());
    const float* bias = call.inputs[2].as<float>();

    call.threads.for_each(call.inputs[0].shape[0] * op_.groups * parts, [&](int64_t task, int thread) {
      const int64_t image = task / parts;
      const int64_t group = image % op_.groups;
      const int64_t first_channel = task % parts * kChannelsPerTask;
      const int64_t count = std::min(kChannelsPerTask, channels - first_channel);
      float* out = call.outputs[0].as<float>() + (image * channels + first_channel) * plane.inputs();
      for (int64_t channel = 0; channel < count; ++channel)
        std::fill_n(out + channel * plane.inputs(), plane.inputs(),
                    bias ? bias[group * channels + first_channel + channel] : 0);

      const float* x = call.inputs[0].as<float>() + image * depth * plane.outputs();
      const int64_t* places = scratch.places[thread];
      const float* sums = scratch.sums[thread];
      const int64_t entries = plane.taps() * kPanelWidth;
      for (int64_t first = 0; first < plane.outputs(); first += kPanelWidth) {
        pack_columns(x + first, plane.outputs(), depth, plane.outputs() - first, scratch.panel[thread]);
        isa_.multiply_panel(
            {.a = call.inputs[1].as<float>() + (group * depth * channels + first_channel) * plane.taps(),
             .a_row = 1,
             .b = scratch.panel[thread],
             .rows = count * plane.taps(),
             .depth = depth,
             .c = {scratch.sums[thread], kPanelWidth},
             .a_step = channels * plane.taps()});
        plane.find_inputs(first, scratch.places[thread]);
        for (int64_t channel = 0; channel < count; ++channel)
          for (int64_t entry = 0; entry < entries; ++entry)
            if (places[entry] >= 0) out[channel * plane.inputs() + places[entry]] += sums[channel * entries + entry];
      }
    });
  }
};

class PoolKernel final : public WindowKernel<Pool> {
 public:
  using WindowKernel::WindowKernel;

  void run(const KernelCall& call) const override {
    const Plane plane(op_.window, call.inputs[0]);
    const bool takes_max = op_.function == "max";
    const bool counts_padding = op_.function == "padded_mean";
    call.threads.for_each(call.inputs[0].shape[0] * call.inputs[0].shape[1], [&](int64_t image, int) {
      const float* x = call.inputs[0].as<float>() + image * plane.inputs();
      float* out = call.outputs[0].as<float>() + image * plane.outputs();
      for (int64_t y = 0; y < plane.down.outputs; ++y) {
        const Span rows(plane.down, y);
        for (int64_t column = 0; column < plane.across.outputs; ++column) {
          const Span columns(plane.across, column);
          float result = takes_max ? -INFINITY : 0;
          for (int64_t i = rows.first; i < rows.end; ++i) {
            for (int64_t j = columns.first; j < columns.end; ++j) {
              const float value = x[i * plane.across.inputs + j];
              result = !takes_max ? result + value : std::isnan(value) ? value : std::max(result, value);
            }
          }
          const int64_t count =
              counts_padding ? rows.padded * columns.padded : (rows.end - rows.first) * (columns.end - columns.first);
          *out++ = takes_max ? result : result / static_cast<float>(count);
        }
      }
    });
  }

 private:
  struct Span {
    int64_t first;
    int64_t end;
    int64_t padded;

    Span(const WindowAxis& axis, int64_t output) {
      const int64_t start = axis.input_at(output, 0);
      first = std::clamp<int64_t>(start, 0, axis.inputs);
      end = std::clamp<int64_t>(start + axis.kernel, 0, axis.inputs);
      padded = std::min(axis.kernel, axis.inputs + axis.after - start);
    }
  };
};

}  // namespace

std::vector<KernelEntry> convolution_kernels() {
  return {{Conv::kName, construct<ConvKernel>, filters_f32_plane},
          {FusedConv::kName, construct<ConvKernel>, filters_f32_plane},
          {ConvTranspose::kName, construct<ConvTransposeKernel>, is_f32_plane},
          {Pool::kName, construct<PoolKernel>, is_dense_pool}};
}

}  // namespace planish::cpu
