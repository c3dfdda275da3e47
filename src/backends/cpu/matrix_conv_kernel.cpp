// A convolution as a product of patches, through the loops of Linear. In a channels-last image a patch is a few runs of
// memory, and with one tap it is a pixel.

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
        op_(*node.op.as<FusedConv>()),
        finish_(op_.finish()),
        weight_(*node.inputs[FusedConv::kWeight], context),
        is_int8_(node.inputs[FusedConv::kScale] != nullptr),
        form_(is_int8_ ? weight_.block_form(false) : BlockForm::general),
        row_sums_(is_int8_ ? weight_.row_sums() : std::vector<float>{}) {}

  std::string name() const override { return "Conv " + weight_.code_name() + (is_int8_ ? " x int8" : " x f32"); }
  bool needs_shapes_checked() const override { return true; }
  Work work(const KernelCall& call) const override {
    return weight_.work(call.outputs[0].rows(), is_int8_) +
           Work{.bytes = static_cast<double>(call.inputs[0].bytes() + call.outputs[0].bytes())};
  }

  void run(const KernelCall& call) const override {
    const int64_t batch = call.inputs[0].shape[0];
    // Images go together unless they are rounded differently, or would crowd the cache as a copy.
    const auto varies = [&](size_t operand) { return call.inputs[operand].data && call.inputs[operand].size() > 1; };
    const int64_t fitting = kCopiedBytes / std::max<int64_t>(call.inputs[0].size() / batch * element_bytes(), 1);
    const int64_t together =
        varies(FusedConv::kScale) || varies(FusedConv::kZeroPoint) ? 1 : std::clamp<int64_t>(fitting, 1, batch);
    Job job = Scratch::carve(call.scratch, [&](Scratch& scratch) { return lay_out(scratch, call, together); });
    for (; job.first_image < batch; job.first_image += job.images) {
      job.images = std::min(together, batch - job.first_image);
      prepare(job);
      multiply(job);
    }
  }

 private:
  static constexpr int64_t kMaxPlaces = 108;
  static constexpr int64_t kCopiedBytes = 1 << 20;

  struct Job : Plane {
    const KernelCall* call;
    int64_t channels = 0;
    int64_t first_image = 0;
    int64_t images = 0;
    Rounding rounding{};
    /// The images as patches are read from them. Null if each pixel is rounded straight into its patch.
    const std::byte* pixels = nullptr;
    std::byte* copy = nullptr;
    float* bias = nullptr;
    Scratch::PerThread<float> patches{}, sums{};
    Scratch::PerThread<ActivationBlock> blocks{};

    const float* operand(size_t index) const { return call->inputs[index].as<float>(); }
    const float* x() const { return operand(FusedConv::kInput) + first_image * inputs() * channels; }
    float of_image(size_t index) const {
      return operand(index) ? operand(index)[first_image % call->inputs[index].size()] : 0;
    }
    bool is_pointwise() const {
      const auto keeps = [](const WindowAxis& axis) { return axis.stride == 1 && axis.before == 0 && axis.after == 0; };
      return taps() == 1 && keeps(down) && keeps(across);
    }
  };

  int64_t element_bytes() const { return is_int8_ ? 1 : sizeof(float); }
  int64_t patch_stride() const { return weight_.groups() * kGroup + kPanelWidth; }

  Job lay_out(Scratch& scratch, const KernelCall& call, int64_t images) const {
    const TensorView& x = call.inputs[FusedConv::kInput];
    const int threads = call.threads.size();
    Job job{Plane::of_channels_last(op_.conv.window, x), &call, x.columns()};
    const bool is_copied = is_int8_ ? !job.is_pointwise() : job.operand(FusedConv::kChannelScale) != nullptr;
    if (is_copied) job.copy = scratch.take<std::byte>(images * job.inputs() * job.channels * element_bytes());
    job.bias = scratch.take<float>(weight_.outputs());
    job.patches = scratch.take_each<float>(threads, is_int8_ ? 0 : kMaxPlaces * patch_stride());
    job.blocks = scratch.take_each<ActivationBlock>(threads, is_int8_ ? kMaxPlaces * weight_.blocks() : 0);
    job.sums = scratch.take_each<float>(threads, WeightMatrix::scratch_floats(kMaxPlaces));
    return job;
  }

  void prepare(Job& job) const {
    Rounding& r = job.rounding = {job.operand(FusedConv::kChannelScale), job.of_image(FusedConv::kScale),
                                  job.of_image(FusedConv::kZeroPoint), isa_.raise_for(form_)};
    // Padding needs a code for zero.
    if (std::abs(r.zero_point) > 127 || std::abs(std::remainder(r.zero_point, 1.0F)) > 0)
      fail("the zero point {} is no code", r.zero_point);
    if (std::isnan(r.zero_point)) r = {r.factors, NAN, 0, r.raise};
    job.pixels = job.copy || is_int8_ ? job.copy : reinterpret_cast<const std::byte*>(job.x());
    if (job.copy && !copy_images(job)) r.scale = NAN;
    const float* bias = job.operand(FusedConv::kBias);
    for (int64_t output = 0; output < weight_.outputs(); ++output)
      job.bias[output] = (bias ? bias[output] : 0) - (is_int8_ ? r.scale * r.zero_point * row_sums_[output] : 0);
  }

  // Returns false if a NaN was rounded.
  bool copy_images(const Job& job) const {
    // Few channels would leave vectors empty, so a row is many pixels, with the factors repeated.
    constexpr int64_t kShortRow = 256;
    std::array<float, kShortRow> repeated{};
    const int64_t size = job.images * job.inputs() * job.channels;
    const int64_t width = job.channels * (job.channels <= kShortRow / kPanelWidth ? kPanelWidth : 1);
    Rounding rounding = job.rounding;
    if (rounding.factors && width > job.channels) {
      for (int64_t i = 0; i < width; ++i) repeated[i] = rounding.factors[i % job.channels];
      rounding.factors = repeated.data();
    }
    std::atomic<bool> is_sound = true;
    for_each_row(job.call->threads, ceil_div(size, width), width, [&](int64_t row, int) {
      const int64_t first = row * width;
      const int64_t count = std::min(width, size - first);
      if (!is_int8_)
        isa_.scale_shift(job.x() + first, rounding.factors, nullptr, count, reinterpret_cast<float*>(job.copy) + first);
      else if (!isa_.round_to_codes(job.x() + first, count, rounding, reinterpret_cast<int8_t*>(job.copy) + first))
        is_sound = false;
    });
    return is_sound;
  }

  void multiply(const Job& job) const {
    const int64_t places = job.images * job.outputs();
    const int threads = job.call->threads.size();
    // Each tile of places reads its share of the weights, and each share gathers its patches. Whichever is smaller
    // is read again.
    int64_t tiles = ceil_div(places, kMaxPlaces);
    if (places > weight_.outputs()) tiles = round_up(tiles, threads);
    const int64_t tile_places = std::min(kMaxPlaces, round_up(ceil_div(places, tiles), tiles > 4 ? 12 : 2));
    tiles = ceil_div(places, tile_places);
    const int64_t shares = tiles % threads == 0 && places > weight_.outputs() ? 1
                           : tiles >= 8 * threads                             ? 1
                                                  : std::min<int64_t>(weight_.strips(), threads);
    const int64_t share_width = ceil_div(weight_.strips(), shares) * kStripWidth;

    Finish finish = finish_;
    finish.bias = job.bias;
    finish.before = {job.operand(FusedConv::kResidual), weight_.outputs()};
    const FloatRows out{job.call->outputs[0].as<float>(), weight_.outputs()};
    job.call->threads.for_each(tiles * shares, [&](int64_t task, int thread) {
      const int64_t first = task % tiles * tile_places;
      const int64_t count = std::min(tile_places, places - first);
      StagedRows rows = is_int8_ ? gather_codes(job, first, count, thread) : gather(job, first, count, thread);
      rows.all_rows = places;
      const int64_t place = job.first_image * job.outputs() + first;
      const int64_t end = std::min(weight_.outputs(), (task / tiles + 1) * share_width);
      for (int64_t output = task / tiles * share_width; output < end; output += WeightMatrix::kMaxWidth)
        weight_.multiply(rows, job.call->inputs[FusedConv::kWeight], output,
                         std::min(WeightMatrix::kMaxWidth, end - output), finish.from(place, output),
                         out.from(place, output), job.sums[thread]);
    });
  }

  // Calls `take(pixels, elements)` for each run of a patch, with null for padding.
  template <class Take>
  void for_patch_runs(const Job& job, int64_t place, const Take& take) const {
    const WindowAxis& across = job.across;
    const int64_t line = place / across.outputs;
    const int64_t image = line / job.down.outputs;
    const int64_t left = across.input_at(place - line * across.outputs, 0);
    const bool is_one_run = across.dilation == 1 && left >= 0 && left + across.kernel <= across.inputs;
    const int64_t run = is_one_run ? across.kernel : 1;
    for (int64_t row = 0; row < job.down.kernel; ++row) {
      const int64_t y = job.down.input_at(line - image * job.down.outputs, row);
      for (int64_t tap = 0; tap < across.kernel; tap += run) {
        const int64_t x = left + tap * across.dilation;
        const bool is_inside = y >= 0 && y < job.down.inputs && x >= 0 && x < across.inputs;
        const int64_t pixel = (image * job.down.inputs + y) * across.inputs + x;
        take(is_inside ? job.pixels + pixel * job.channels * element_bytes() : nullptr, run * job.channels);
      }
    }
  }

  StagedRows gather(const Job& job, int64_t first, int64_t count, int thread) const {
    constexpr int64_t kFloatsPerCacheWay = 1024;  // rows this far apart would evict each other
    if (job.is_pointwise() && weight_.is_float() && job.channels % kFloatsPerCacheWay != 0)
      return {count, {}, ConstRows{reinterpret_cast<const float*>(job.pixels), job.channels}.from(first)};
    const FloatRows patches{job.patches[thread], patch_stride()};
    for (int64_t row = 0; row < count; ++row) {
      float* next = patches.row(row);
      for_patch_runs(job, first + row, [&](const std::byte* pixels, int64_t size) {
        next = pixels ? std::copy_n(reinterpret_cast<const float*>(pixels), size, next) : std::fill_n(next, size, 0.0F);
      });
      if (!weight_.is_float()) std::fill(next, patches.row(row) + weight_.groups() * kGroup, 0.0F);
    }
    return {count, {}, patches};
  }

  StagedRows gather_codes(const Job& job, int64_t first, int64_t count, int thread) const {
    const Int8Rows codes{job.blocks[thread], count, form_, static_cast<int>(job.rounding.zero_point)};
    const Rounding& rounding = job.rounding;
    for (int64_t row = 0; row < count; ++row) {
      int64_t done = 0;
      // Calls `write(codes, elements done before, count)` for the part of a run that lies in each block.
      const auto append = [&](int64_t size, const auto& write) {
        for (int64_t taken = 0, part = 0; taken < size; taken += part, done += part) {
          part = std::min(size - taken, kBlock - done % kBlock);
          write(codes.at(row, done / kBlock).codes.data() + done % kBlock, taken, part);
        }
      };
      const auto pad = [&](int64_t size, int code) {
        append(size, [&](int8_t* to, int64_t, int64_t part) { std::memset(to, code + rounding.raise, part); });
      };
      bool is_sound = true;
      if (job.pixels) {
        for_patch_runs(job, first + row, [&](const std::byte* pixels, int64_t size) {
          if (!pixels) return pad(size, codes.zero_point);
          append(size, [&](int8_t* to, int64_t taken, int64_t part) { std::memcpy(to, pixels + taken, part); });
        });
      } else {
        append(job.channels, [&](int8_t* to, int64_t taken, int64_t part) {
          Rounding own = rounding;
          if (own.factors) own.factors += taken;
          is_sound &= isa_.round_to_codes(job.x() + (first + row) * job.channels + taken, part, own, to);
        });
      }
      pad(weight_.groups() * kGroup - done, form_ == BlockForm::bytes ? codes.zero_point : 0);  // bytes pad with zeros
      for (int64_t block = 0; block < weight_.blocks(); ++block) {
        codes.at(row, block).scales.fill(is_sound ? rounding.scale : NAN);
        isa_.integers.sum_block(codes.at(row, block), weight_.groups_in(block), form_, codes.zero_point);
      }
    }
    return {count, codes};
  }

  const Isa& isa_;
  FusedConv op_;
  Finish finish_;
  WeightMatrix weight_;
  bool is_int8_;
  BlockForm form_;
  std::vector<float> row_sums_;
};

bool is_matrix_conv(const Node& node) {
  const FusedConv& op = *node.op.as<FusedConv>();
  return op.channels_last && op.conv.groups == 1;
}

}  // namespace

std::vector<KernelEntry> matrix_conv_kernels() {
  return {{FusedConv::kName, construct<MatrixConvKernel>, is_matrix_conv}};
}

}  // namespace planish::cpu
