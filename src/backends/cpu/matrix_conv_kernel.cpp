// An image is first turned channels-last, and rounded on the way, so that a patch is a few runs of memory. Patches then
// go through the loops of Linear.

#include <atomic>
#include <cmath>
#include <cstring>

#include "backends/cpu/fused_conv.h"
#include "backends/cpu/plane.h"
#include "backends/cpu/scratch.h"
#include "backends/cpu/weight_matrix.h"
#include "base/error.h"

namespace planish::cpu {
namespace {

class MatrixConvKernel final : public Kernel {
 public:
  MatrixConvKernel(const Node& node, const KernelContext& context)
      : isa_(context.isa),
        window_(FusedConv::of(node).conv.window),
        activation_(FusedConv::of(node).activation_kind()),
        weight_(*node.inputs[FusedConv::kWeight], context),
        is_int8_(node.inputs[FusedConv::kScale] != nullptr),
        row_sums_(is_int8_ ? weight_.row_sums() : std::vector<float>{}) {}

  std::string name() const override { return "Conv " + weight_.code_name() + (is_int8_ ? " x int8" : " x f32"); }
  bool needs_shapes_checked() const override { return true; }

  void run(const KernelCall& call) const override {
    Job job = Scratch::carve(call.scratch, [&](Scratch& scratch) { return lay_out(scratch, call); });
    const int64_t tiles = ceil_div(job.outputs(), kTilePlaces);
    // Each share gathers the patches again, so there are only as many as keep the threads busy.
    const int64_t shares = std::min(weight_.strips(), ceil_div(call.threads.size(), tiles));
    for (; job.image < call.inputs[0].shape[0]; ++job.image) {
      prepare_image(job);
      call.threads.for_each(tiles * shares, [&](int64_t task, int thread) {
        const int64_t first = task / shares * kTilePlaces;
        const StagedRows rows = gather(job, first, std::min(kTilePlaces, job.outputs() - first), thread);
        for (int64_t strip = task % shares; strip < weight_.strips(); strip += shares)
          multiply(job, rows, first, strip * WeightMatrix::kStripWidth, thread);
      });
    }
  }

 private:
  static constexpr int64_t kTilePlaces = 64;
  static constexpr int64_t kTurnedPixels = 128;

  struct Job : Plane {
    const KernelCall* call;
    int64_t channels = 0;
    int64_t image = 0;
    float scale = 1;
    float zero_point = 0;
    std::byte* pixels = nullptr;
    float* bias = nullptr;
    Scratch::PerThread<std::byte> patches{}, panels{};
    Scratch::PerThread<ActivationGroup> groups{};
    Scratch::PerThread<float> scales{}, sums{};

    const float* operand(size_t index) const { return call->inputs[index].as<float>(); }
    float of_image(size_t index) const {
      return operand(index) ? operand(index)[image % call->inputs[index].size()] : 0;
    }
  };

  int64_t element_bytes() const { return is_int8_ ? 1 : sizeof(float); }
  int64_t patch_stride() const { return weight_.groups() * kGroup + kPanelWidth; }

  Job lay_out(Scratch& scratch, const KernelCall& call) const {
    const TensorView& x = call.inputs[FusedConv::kInput];
    const int threads = call.threads.size();
    Job job{Plane(window_, x), &call, x.shape[1]};
    job.pixels = scratch.take<std::byte>(job.inputs() * job.channels * element_bytes());
    job.bias = scratch.take<float>(weight_.outputs());
    job.patches = scratch.take_each<std::byte>(threads, kTilePlaces * patch_stride() * element_bytes());
    job.panels = scratch.take_each<std::byte>(threads, weight_.panel_bytes(is_int8_));
    job.groups = scratch.take_each<ActivationGroup>(threads, is_int8_ ? kTilePlaces * weight_.groups() : 0);
    job.scales = scratch.take_each<float>(threads, kTilePlaces * weight_.groups());
    job.sums = scratch.take_each<float>(threads, kTilePlaces * WeightMatrix::kStripWidth);
    return job;
  }

  void prepare_image(Job& job) const {
    job.scale = job.of_image(FusedConv::kScale);
    job.zero_point = job.of_image(FusedConv::kZeroPoint);
    // Padding needs a code for zero.
    if (std::abs(job.zero_point) > 127 || std::abs(std::remainder(job.zero_point, 1.0F)) > 0)
      fail("the zero point {} is no code", job.zero_point);
    std::atomic<bool> has_nan = std::isnan(job.zero_point);
    if (has_nan) job.zero_point = 0;
    job.call->threads.for_each(ceil_div(job.inputs(), kTurnedPixels), [&](int64_t task, int) {
      if (!turn(job, task * kTurnedPixels)) has_nan = true;
    });
    if (has_nan) job.scale = NAN;
    const float* bias = job.operand(FusedConv::kBias);
    for (int64_t output = 0; output < weight_.outputs(); ++output)
      job.bias[output] = (bias ? bias[output] : 0) - (is_int8_ ? job.scale * job.zero_point * row_sums_[output] : 0);
  }

  // Returns false if a NaN was rounded.
  bool turn(const Job& job, int64_t first) const {
    const int64_t channels = job.channels;
    const int64_t count = std::min(kTurnedPixels, job.inputs() - first);
    const float* factors = job.operand(FusedConv::kChannelScale);
    bool is_sound = true;
    for (int64_t channel = 0; channel < channels; ++channel) {
      const float* x = job.operand(FusedConv::kInput) + (job.image * channels + channel) * job.inputs() + first;
      const float factor = factors ? factors[channel] : 1;
      if (is_int8_) {
        std::array<int8_t, kTurnedPixels> codes;
        is_sound &= isa_.round_to_codes(x, count, factor, job.scale, job.zero_point, codes.data());
        int8_t* out = reinterpret_cast<int8_t*>(job.pixels) + first * channels + channel;
        for (int64_t pixel = 0; pixel < count; ++pixel) out[pixel * channels] = codes[pixel];
      } else {
        float* out = reinterpret_cast<float*>(job.pixels) + first * channels + channel;
        for (int64_t pixel = 0; pixel < count; ++pixel) out[pixel * channels] = x[pixel] * factor;
      }
    }
    return is_sound;
  }

  void copy_patch(const Job& job, int64_t place, std::byte* patch) const {
    const WindowAxis& across = job.across;
    const int64_t pixel_bytes = job.channels * element_bytes();
    const int filler = static_cast<int>(job.zero_point);
    const int64_t left = across.input_at(place % across.outputs, 0);
    const bool is_one_run = across.dilation == 1 && left >= 0 && left + across.kernel <= across.inputs;
    const int64_t run = is_one_run ? across.kernel : 1;
    for (int64_t row = 0; row < job.down.kernel; ++row) {
      const int64_t y = job.down.input_at(place / across.outputs, row);
      for (int64_t tap = 0; tap < across.kernel; tap += run, patch += run * pixel_bytes) {
        const int64_t x = left + tap * across.dilation;
        if (y >= 0 && y < job.down.inputs && x >= 0 && x < across.inputs)
          std::memcpy(patch, job.pixels + (y * across.inputs + x) * pixel_bytes, run * pixel_bytes);
        else
          std::memset(patch, filler, run * pixel_bytes);
      }
    }
    std::memset(patch, 0, (weight_.groups() * kGroup - weight_.depth()) * element_bytes());
  }

  StagedRows gather(const Job& job, int64_t first, int64_t count, int thread) const {
    std::byte* patches = job.patches[thread];
    for (int64_t row = 0; row < count; ++row)
      copy_patch(job, first + row, patches + row * patch_stride() * element_bytes());
    if (!is_int8_) return {.rows = count, .floats = {reinterpret_cast<float*>(patches), patch_stride()}};
    const Int8Rows codes{job.groups[thread], job.scales[thread], weight_.groups()};
    for (int64_t row = 0; row < count; ++row)
      isa_.group_codes(reinterpret_cast<const int8_t*>(patches) + row * patch_stride(), job.scale, codes.from(row));
    return {.rows = count, .codes = codes};
  }

  void multiply(const Job& job, const StagedRows& rows, int64_t first_place, int64_t first_output, int thread) const {
    constexpr int64_t kWidth = WeightMatrix::kStripWidth;
    const float* __restrict sums = job.sums[thread];
    weight_.multiply(rows, job.call->inputs[FusedConv::kWeight], job.bias, first_output, {job.sums[thread], kWidth},
                     job.panels[thread]);
    const float* residual = job.operand(FusedConv::kResidual);
    const int64_t count = rows.rows;
    for (int64_t lane = 0; lane < std::min(kWidth, weight_.outputs() - first_output); ++lane) {
      const int64_t start = (job.image * weight_.outputs() + first_output + lane) * job.outputs() + first_place;
      float* out = job.call->outputs[0].as<float>() + start;
      for (int64_t row = 0; row < count; ++row) out[row] = sums[row * kWidth + lane];
      if (residual) isa_.scale_shift(out, nullptr, residual + start, count, out);
      if (activation_ != ActivationKind::identity) isa_.activate(activation_, out, count, out);
    }
  }

  const Isa& isa_;
  WindowSpec window_;
  ActivationKind activation_;
  WeightMatrix weight_;
  bool is_int8_;
  std::vector<float> row_sums_;
};

}  // namespace

std::vector<KernelEntry> matrix_conv_kernels() {
  return {{FusedConv::kName, construct<MatrixConvKernel>, multiplies_patches}};
}

}  // namespace planish::cpu
