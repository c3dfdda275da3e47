#include "backends/cpu/packed_weight.h"
#include "backends/cpu/winograd.h"

namespace planish::cpu {
namespace {

constexpr int64_t kSquareTaps = 9;

int64_t taps_of(const EncodedTensor& weight) { return element_count(std::span(weight.shape()).subspan(2)); }
int64_t points_for(int tile, int64_t taps) { return (tile + 2) * (taps == kSquareTaps ? tile + 2 : 1); }

int64_t strip_depth(const EncodedTensor& weight, int tile) {
  return weight.shape()[1] * (tile ? points_for(tile, taps_of(weight)) : taps_of(weight));
}

// Each tap is a row of `lanes`, and so is each point.
void transform_filter(int tile, const float* taps, int64_t count, int64_t lanes, float* points) {
  for (int point = 0, side = tile + 2; point < points_for(tile, count); ++point, points += lanes) {
    const std::array down = count == kSquareTaps ? winograd_filter_row(tile, point / side) : std::array{1.0, 0.0, 0.0};
    const std::array across = winograd_filter_row(tile, point % side);
    std::array<double, kSquareTaps> shares{};
    for (int tap = 0; tap < count; ++tap) shares[tap] = down[tap / 3] * across[tap % 3];
    for (int64_t lane = 0; lane < lanes; ++lane) {
      double sum = 0;
      for (int tap = 0; tap < count; ++tap) sum += shares[tap] * taps[tap * lanes + lane];
      points[lane] = static_cast<float>(sum);
    }
  }
}

}  // namespace

size_t FloatStrips::bytes_for(const EncodedTensor& weight, int tile) {
  return round_up(weight.shape()[0], kStripWidth) * strip_depth(weight, tile) * sizeof(float);
}

FloatStrips::FloatStrips(const EncodedTensor& weight, int tile, std::shared_ptr<std::byte> memory, const Isa& isa,
                         ThreadPool& threads)
    : depth_(strip_depth(weight, tile)), memory_(std::move(memory)) {
  const Tensor& source = weight.codes();
  const int64_t outputs = weight.shape()[0];
  const int64_t stored_depth = strip_depth(weight, 0);
  const int64_t channels = weight.shape()[1];
  const int64_t taps = taps_of(weight);
  const auto turn = [&](int64_t index, float* to) {
    for (int64_t row = index * kStripWidth; row < std::min(outputs, (index + 1) * kStripWidth); row += kPanelWidth)
      isa.pack_float_panel({static_cast<const std::byte*>(source.data()) + row * stored_depth * size_of(source.dtype()),
                            source.dtype(), std::min(kPanelWidth, outputs - row), stored_depth, stored_depth},
                           {to + row % kStripWidth, kStripWidth});
  };
  threads.for_each(ceil_div(outputs, kStripWidth), [&](int64_t index, int) {
    if (taps == 1 && tile == 0) return turn(index, strip(index));
    std::vector<float> by_channel(stored_depth * kStripWidth);
    std::vector<float> by_tap(tile ? by_channel.size() : 0);
    turn(index, by_channel.data());
    for (int64_t k = 0; k < stored_depth; ++k)
      std::copy_n(&by_channel[k * kStripWidth], kStripWidth,
                  (tile ? by_tap.data() : strip(index)) + (k % taps * channels + k / taps) * kStripWidth);
    if (tile) transform_filter(tile, by_tap.data(), taps, channels * kStripWidth, strip(index));
  });
  weight.release();
}

}  // namespace planish::cpu
