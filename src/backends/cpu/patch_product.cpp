#include "backends/cpu/patch_product.h"

#include <atomic>
#include <cmath>
#include <cstring>

#include "base/error.h"

namespace planish::cpu {
namespace {

// Codes are copied in pieces of this size, whatever is wanted of the last. Past a block's codes lie its scales.
constexpr int64_t kLooseBytes = 32;
static_assert(offsetof(ActivationBlock, scales) == kBlock && sizeof(ActivationBlock::scales) >= kLooseBytes);

void copy_loosely(const std::byte* from, int64_t count, ActivationBlock& block, int64_t offset) {
  std::byte* to = reinterpret_cast<std::byte*>(&block) + offset;
  for (int64_t done = 0; done < count; done += kLooseBytes) std::memcpy(to + done, from + done, kLooseBytes);
}

template <int64_t kCount>
std::array<std::byte, kCount> repeated_code(int code) {
  std::array<std::byte, kCount> codes;
  codes.fill(static_cast<std::byte>(code));
  return codes;
}

}  // namespace

bool PatchProduct::Job::is_pointwise() const {
  const auto keeps = [](const WindowAxis& axis) { return axis.stride == 1 && axis.before == 0 && axis.after == 0; };
  return taps() == 1 && keeps(down) && keeps(across);
}

PatchProduct::PatchProduct(const FusedConv& op, const Node& node, const KernelContext& context)
    : isa_(context.isa),
      window_(op.conv.window),
      finish_(op.finish()),
      weight_(*node.inputs[FusedConv::kWeight], context),
      is_int8_(node.inputs[FusedConv::kScale] != nullptr),
      reads_codes_(node.inputs[FusedConv::kInput]->type.dtype == DType::u8),
      form_(is_int8_ ? weight_.block_form(false, reads_codes_) : BlockForm::general),
      row_sums_(is_int8_ ? weight_.row_sums() : std::vector<float>{}) {}

PatchProduct::Job PatchProduct::lay_out(Scratch& scratch, const KernelCall& call) const {
  constexpr int64_t kCopiedBytes = 1 << 20;
  const TensorView& x = call.inputs[FusedConv::kInput];
  const int threads = call.threads.size();
  Job job{Plane::of_channels_last(window_, x), &call, x.columns(), x.shape[0]};
  // Images go together unless they are rounded differently, or would crowd the cache as a copy.
  const auto varies = [&](size_t operand) { return call.inputs[operand].data && call.inputs[operand].size() > 1; };
  if (varies(FusedConv::kScale) || varies(FusedConv::kZeroPoint)) job.together = 1;
  if (is_int8_ ? reads_codes_ || !job.is_pointwise() : job.operand(FusedConv::kChannelScale) != nullptr) {
    const int64_t image_bytes = job.inputs() * job.channels * element_bytes();
    job.together = std::clamp<int64_t>(kCopiedBytes / std::max<int64_t>(image_bytes, 1), 1, job.together);
    job.copy = scratch.take<std::byte>(job.together * image_bytes + kLooseBytes);
  }
  job.bias = scratch.take<float>(weight_.outputs());
  job.patches = scratch.take_each<float>(threads, is_int8_ ? 0 : kMaxPlaces * patch_stride());
  job.blocks = scratch.take_each<ActivationBlock>(threads, is_int8_ ? kMaxPlaces * weight_.blocks() : 0);
  job.sums = scratch.take_each<float>(threads, WeightMatrix::scratch_floats(kMaxPlaces));
  job.unrounded = scratch.take_each<float>(threads, reads_codes_ ? kMaxPlaces * WeightMatrix::kMaxWidth : 0);
  return job;
}

bool PatchProduct::prepare_next(Job& job) const {
  job.first_image += job.images;
  job.images = std::min(job.together, job.call->inputs[FusedConv::kInput].shape[0] - job.first_image);
  if (job.images == 0) return false;
  const auto of_image = [&](size_t index) {
    return job.operand(index) ? job.operand(index)[job.first_image % job.call->inputs[index].size()] : 0;
  };
  Rounding& r = job.rounding = {job.operand(FusedConv::kChannelScale), of_image(FusedConv::kScale),
                                of_image(FusedConv::kZeroPoint), isa_.raise_for(form_)};
  // Padding needs a code for zero.
  if (!reads_codes_ && (std::abs(r.zero_point) > 127 || std::abs(std::remainder(r.zero_point, 1.0F)) > 0))
    fail("the zero point {} is no code", r.zero_point);
  if (std::isnan(r.zero_point)) r = {r.factors, NAN, 0, r.raise};
  job.pixels = job.copy || is_int8_ ? job.copy : reinterpret_cast<const std::byte*>(job.x());
  if (reads_codes_) {
    copy_codes(job);
  } else if (job.copy && !copy_images(job)) {
    // A NaN spoils all that share its scale, which must be its own image alone.
    if (job.images > 1) {
      job.together = 1;
      job.images = 0;
      return prepare_next(job);
    }
    r.scale = NAN;
  }
  if (const float* bias = job.operand(FusedConv::kBias))
    std::copy_n(bias, outputs(), job.bias);
  else
    std::fill_n(job.bias, outputs(), 0.0F);
  if (is_int8_) isa_.scale_by(row_sums_.data(), -r.scale * r.zero_point, job.bias, outputs(), job.bias);
  return true;
}

// Even where no byte changes, since patches are copied loosely, and would read past the input's end.
void PatchProduct::copy_codes(const Job& job) const {
  const int64_t image = job.inputs() * job.channels;
  const std::byte* codes = job.call->inputs[FusedConv::kInput].as<std::byte>() + job.first_image * image;
  for_each_stretch(job.call->threads, job.images * image, [&](int64_t first, int64_t count) {
    std::transform(codes + first, codes + first + count, job.copy + first,
                   [flip = static_cast<std::byte>(128 - job.rounding.raise)](std::byte code) { return code ^ flip; });
  });
}

// Returns false if a NaN was rounded.
bool PatchProduct::copy_images(const Job& job) const {
  // Few channels would leave vectors empty, so a row is many pixels, with the factors repeated.
  constexpr int64_t kShortRow = 1024;
  std::array<float, kShortRow> repeated;
  const int64_t size = job.images * job.inputs() * job.channels;
  const int64_t width = job.channels * (job.channels <= kShortRow / kPanelWidth ? kPanelWidth : 1);
  Rounding rounding = job.rounding;
  if (rounding.factors && width > job.channels) {
    for (int64_t i = 0; i < width; i += job.channels) std::copy_n(rounding.factors, job.channels, &repeated[i]);
    rounding.factors = repeated.data();
  }
  std::atomic<bool> is_sound = true;
  for_each_row(job.call->threads, ceil_div(size, width), width, [&](int64_t row, int) {
    const int64_t first = row * width;
    const int64_t count = std::min(width, size - first);
    if (!is_int8_)
      isa_.scale_shift(job.x() + first, rounding.factors, nullptr, count, reinterpret_cast<float*>(job.copy) + first);
    else if (!isa_.round_to_codes({job.x() + first}, 1, count, rounding, {reinterpret_cast<int8_t*>(job.copy) + first}))
      is_sound = false;
  });
  return is_sound;
}

// Both functions take a tile's first row and column among those that are asked for; `done` its size too.
template <class Target, class Done>
void PatchProduct::multiply_tiles(const Job& job, Range places, Range outputs, int thread, const Target& target,
                                  const Done& done) const {
  Finish finish = finish_;
  finish.bias = job.bias;
  finish.before = {job.operand(FusedConv::kResidual), weight_.outputs()};
  finish = finish.from(job.first_image * job.outputs() + places.first, outputs.first);
  const int64_t most = round_up(ceil_div(places.count, ceil_div(places.count, kMaxPlaces)), 12);
  for (int64_t row = 0; row < places.count; row += most) {
    const Range tile{places.first + row, std::min(most, places.count - row)};
    StagedRows rows = is_int8_ ? gather_codes(job, tile, thread) : gather(job, tile, thread);
    rows.all_rows = job.images * job.outputs();
    for (int64_t column = 0; column < outputs.count; column += WeightMatrix::kMaxWidth) {
      const int64_t width = std::min(WeightMatrix::kMaxWidth, outputs.count - column);
      weight_.multiply(rows, job.call->inputs[FusedConv::kWeight], outputs.first + column, width,
                       finish.from(row, column), target(row, column), job.sums[thread]);
      done(Range{row, tile.count}, Range{column, width});
    }
  }
}

void PatchProduct::multiply(const Job& job, Range places, Range outputs, FloatRows out, int thread) const {
  multiply_tiles(
      job, places, outputs, thread, [&](int64_t row, int64_t column) { return out.from(row, column); },
      [](Range, Range) {});
}

void PatchProduct::multiply(const Job& job, Range places, Range outputs, Rounding rounding, StridedRows<int8_t> out,
                            int thread) const {
  const FloatRows tile{job.unrounded[thread], std::min(WeightMatrix::kMaxWidth, round_up(outputs.count, kPanelWidth))};
  const float* factors = rounding.factors + outputs.first;
  multiply_tiles(
      job, places, outputs, thread, [&](int64_t, int64_t) { return tile; },
      [&](Range rows, Range columns) {
        rounding.factors = factors + columns.first;
        isa_.round_to_codes(tile, rows.count, columns.count, rounding, out.from(rows.first, columns.first));
      });
}

// Calls `take(pixels, elements)` for each run of each patch, with null for padding, and `end_patch()` after its last.
template <class Take, class End>
void PatchProduct::for_patch_runs(const Job& job, Range places, const Take& take, const End& end_patch) const {
  const WindowAxis down = job.down;
  const WindowAxis across = job.across;
  const int64_t channels = job.channels;
  const int64_t pixel_bytes = channels * element_bytes();
  for (int64_t place = places.first, end = place + places.count; place < end;) {
    const int64_t line = place / across.outputs;
    const int64_t top = down.input_at(line % down.outputs, 0);
    const std::byte* image = job.pixels + line / down.outputs * job.inputs() * pixel_bytes;
    for (int64_t column = place % across.outputs; column < across.outputs && place < end; ++column, ++place) {
      const int64_t left = across.input_at(column, 0);
      const bool is_one_run = across.dilation == 1 && left >= 0 && left + across.kernel <= across.inputs;
      for (int64_t row = 0, y = top; row < down.kernel; ++row, y += down.dilation) {
        const bool has_line = y >= 0 && y < down.inputs;
        if (is_one_run || !has_line) {
          take(has_line ? image + (y * across.inputs + left) * pixel_bytes : nullptr, across.kernel * channels);
          continue;
        }
        for (int64_t tap = 0, x = left; tap < across.kernel; ++tap, x += across.dilation)
          take(x >= 0 && x < across.inputs ? image + (y * across.inputs + x) * pixel_bytes : nullptr, channels);
      }
      end_patch();
    }
  }
}

StagedRows PatchProduct::gather(const Job& job, Range places, int thread) const {
  if (job.is_pointwise() && weight_.is_float() && WeightMatrix::suits_rows_of(job.channels))
    return {places.count, {}, ConstRows{reinterpret_cast<const float*>(job.pixels), job.channels}.from(places.first)};
  const FloatRows patches{job.patches[thread], patch_stride()};
  float* start = patches.data;
  float* next = start;
  for_patch_runs(
      job, places,
      [&](const std::byte* pixels, int64_t size) {
        next = pixels ? std::copy_n(reinterpret_cast<const float*>(pixels), size, next) : std::fill_n(next, size, 0.0F);
      },
      [&] {
        if (!weight_.is_float()) std::fill(next, start + weight_.groups() * kGroup, 0.0F);
        next = start += patches.stride;
      });
  return {places.count, {}, patches};
}

StagedRows PatchProduct::gather_codes(const Job& job, Range places, int thread) const {
  const Int8Rows codes{job.blocks[thread], places.count, form_, static_cast<int>(job.rounding.zero_point)};
  // Only bytes are sure to have zeros for weights there.
  const auto filler =
      repeated_code<kLooseBytes>((form_ == BlockForm::bytes ? codes.zero_point : 0) + job.rounding.raise);
  job.pixels ? copy_patches(job, places, codes) : round_pixels(job, places, codes);
  for (int64_t block = 0; block < weight_.blocks(); ++block) {
    const int64_t depth = std::min(kBlock, weight_.depth() - block * kBlock);
    for (int64_t row = 0; row < places.count; ++row) {
      ActivationBlock& each = codes.at(row, block);
      const float scale = job.pixels ? job.rounding.scale : each.scales[0];
      copy_loosely(filler.data(), -depth & (kGroup - 1), each, depth);
      each.scales.fill(scale);
    }
    isa_.integers.sum_blocks(&codes.at(0, block), places.count, weight_.groups_in(block), form_, codes.zero_point);
  }
  return {places.count, codes};
}

// Leaves the first scale of each block, which is NaN where a pixel is.
void PatchProduct::round_pixels(const Job& job, Range places, const Int8Rows& codes) const {
  for (int64_t block = 0; block < weight_.blocks(); ++block) {
    const ConstRows x = ConstRows{job.x(), job.channels}.from(places.first, block * kBlock);
    Rounding rounding = job.rounding;
    if (rounding.factors) rounding.factors += block * kBlock;
    const auto round = [&](int64_t row, int64_t count) {
      return isa_.round_to_codes(x.from(row), count, std::min(kBlock, job.channels - block * kBlock), rounding,
                                 {codes.at(row, block).codes.data(), sizeof(ActivationBlock)});
    };
    const bool is_sound = round(0, places.count);
    for (int64_t row = 0; row < places.count; ++row)
      codes.at(row, block).scales[0] = is_sound || round(row, 1) ? rounding.scale : NAN;
  }
}

void PatchProduct::copy_patches(const Job& job, Range places, const Int8Rows& codes) const {
  const auto zeros = repeated_code<kBlock>(codes.zero_point + job.rounding.raise);
  const int64_t capacity = codes.capacity;
  ActivationBlock* first = codes.data;
  ActivationBlock* block = first;
  int64_t filled = 0;
  for_patch_runs(
      job, places,
      [&](const std::byte* pixels, int64_t size) {
        for (int64_t part = 0; size > 0; size -= part, filled += part) {
          if (filled == kBlock) {
            block += capacity;
            filled = 0;
          }
          part = std::min(size, kBlock - filled);
          copy_loosely(pixels ? pixels : zeros.data(), part, *block, filled);
          if (pixels) pixels += part;
        }
      },
      [&] {
        block = ++first;
        filled = 0;
      });
}

}  // namespace planish::cpu
