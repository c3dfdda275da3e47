#include "media/preprocess.h"

#include <cmath>
#include <numeric>

namespace planish {
namespace {

constexpr int64_t kColours = 3;

// One axis: the image is scaled to `scaled` pixels, of which `count` from `first` on are made.
struct ScaledAxis {
  int64_t scaled;
  int64_t first;
  int64_t count;
  int64_t offset;  // of those in the result

  ScaledAxis(int64_t length, int64_t wanted, bool rounds_down)
      : scaled(std::max<int64_t>(length, 1)),
        first(std::lrint(static_cast<double>(std::max<int64_t>(scaled - wanted, 0)) / 2 - (rounds_down ? 0.25 : 0))),
        count(std::min(scaled, wanted)),
        offset((wanted - count) / 2) {}
};

double filter_weight(double distance, bool is_bicubic) {
  constexpr double kSharpness = -0.5;
  const double x = std::abs(distance);
  if (!is_bicubic) return std::max(1 - x, 0.0);
  if (x < 1) return ((kSharpness + 2) * x - (kSharpness + 3)) * x * x + 1;
  return x < 2 ? (((x - 5) * x + 8) * x - 4) * kSharpness : 0;
}

// The pixels from `start` on that make one scaled pixel. The filter widens when the image shrinks.
struct FilterTaps {
  int64_t start;
  std::vector<double> weights;

  FilterTaps(int64_t place, int64_t length, int64_t scaled, bool is_bicubic) {
    const double step = static_cast<double>(length) / static_cast<double>(scaled);
    const double stretch = std::max(step, 1.0);
    const double reach = (is_bicubic ? 2 : 1) * stretch;
    const double centre = (static_cast<double>(place) + 0.5) * step;
    start = std::max<int64_t>(std::lround(centre - reach), 0);
    weights.resize(std::min<int64_t>(std::lround(centre + reach), length) - start);
    for (int64_t at = start; double& weight : weights)
      weight = filter_weight((static_cast<double>(at++) - centre + 0.5) * (1 / stretch), is_bicubic);
    const double sum = std::accumulate(weights.begin(), weights.end(), 0.0);
    for (double& weight : weights) weight /= sum;
  }
};

// Weights are fixed-point numbers. PIL gives them 22 bits of fraction, and PyTorch as many as let all fit in 16.
int fraction_bits(int64_t length, int64_t scaled, const Preprocess& how) {
  constexpr int64_t kPlacesSearched = 65'536;
  int bits = 22;
  for (int64_t place = 0; how.rounds_as_transformers && place < std::min(scaled, kPlacesSearched); ++place) {
    const double largest = std::ranges::max(FilterTaps(place, length, scaled, how.is_bicubic).weights);
    while (std::lround(std::ldexp(largest, bits)) > INT16_MAX) --bits;
  }
  return bits;
}

// Scales the rows of an image and gives them as columns, rounded to bytes.
Tensor scaled_rows_as_columns(const Tensor& image, const ScaledAxis& axis, const Preprocess& how) {
  const int64_t rows = image.shape()[0];
  const int64_t length = image.shape()[1];
  const int bits = fraction_bits(length, axis.scaled, how);
  Tensor result(DType::u8, {axis.count, rows, kColours});
  uint8_t* out = result.values<uint8_t>().data();
  std::vector<int64_t> weights;
  for (int64_t place = axis.first; place < axis.first + axis.count; ++place) {
    const FilterTaps taps(place, length, axis.scaled, how.is_bicubic);
    weights.clear();
    for (const double weight : taps.weights) weights.push_back(std::lround(std::ldexp(weight, bits)));
    for (int64_t row = 0; row < rows; ++row) {
      std::array<int64_t, kColours> sums{};
      const uint8_t* pixel = static_cast<const uint8_t*>(image.data()) + (row * length + taps.start) * kColours;
      for (const int64_t weight : weights)
        for (int64_t& sum : sums) sum += weight * *pixel++;
      for (const int64_t sum : sums)
        *out++ = static_cast<uint8_t>(std::clamp<int64_t>((sum + (1 << (bits - 1))) >> bits, 0, UINT8_MAX));
    }
  }
  return result;
}

std::pair<ScaledAxis, ScaledAxis> placement(const Preprocess& how, int64_t rows, int64_t columns) {
  using Fit = Preprocess::Fit;
  const auto placed = [&](int64_t height, int64_t width) {
    return std::pair{ScaledAxis(height, how.height, how.rounds_as_transformers),
                     ScaledAxis(width, how.width, how.rounds_as_transformers)};
  };
  if (how.fit == Fit::stretch) return placed(how.height, how.width);
  const int64_t height = how.resize ? how.resize : how.height;
  const int64_t width = how.resize ? how.resize : how.width;
  const bool fits_height = (rows * width <= columns * height) == (how.fit == Fit::crop);
  // torchvision rounds the other side down for a crop, and detectors round it to nearest for a letterbox.
  const auto other_side = [&](int64_t product, int64_t divisor) {
    return (product + (how.fit == Fit::crop ? 0 : divisor / 2)) / divisor;
  };
  return fits_height ? placed(height, other_side(columns * height, rows))
                     : placed(other_side(rows * width, columns), width);
}

}  // namespace

Tensor Preprocess::apply(const Tensor& image) const {
  const auto [down, across] = placement(*this, image.shape()[0], image.shape()[1]);
  const Tensor scaled = scaled_rows_as_columns(scaled_rows_as_columns(image, across, *this), down, *this);
  const int64_t count = channels == Channels::gray ? 1 : kColours;
  Tensor result(DType::f32, is_channels_last ? std::vector<int64_t>{1, height, width, count}
                                             : std::vector<int64_t>{1, count, height, width});
  auto* out = static_cast<float*>(result.data());
  for (int64_t place = 0; place < height * width; ++place) {
    const int64_t y = place / width - down.offset;
    const int64_t x = place % width - across.offset;
    for (int64_t channel = 0; channel < count; ++channel) {
      double value = fill;
      if (y >= 0 && y < down.count && x >= 0 && x < across.count) {
        const uint8_t* pixel = static_cast<const uint8_t*>(scaled.data()) + (y * across.count + x) * kColours;
        value = channels == Channels::gray ? std::round(0.299 * pixel[0] + 0.587 * pixel[1] + 0.114 * pixel[2])
                                           : pixel[channels == Channels::bgr ? 2 - channel : channel];
      }
      out[is_channels_last ? place * count + channel : channel * height * width + place] =
          static_cast<float>((value * scale - mean.at(channel)) / deviation.at(channel));
    }
  }
  return result;
}

}  // namespace planish
