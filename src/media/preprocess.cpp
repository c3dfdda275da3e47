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

  ScaledAxis(int64_t length, int64_t wanted)
      : scaled(std::max<int64_t>(length, 1)),
        first(std::lrint(static_cast<double>(std::max<int64_t>(scaled - wanted, 0)) / 2)),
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

// Scales the rows of an image and gives them as columns. As in PIL, the filter widens when it shrinks, and each pass
// rounds to bytes.
Tensor scaled_rows_as_columns(const Tensor& image, const ScaledAxis& axis, bool is_bicubic) {
  const int64_t rows = image.shape()[0];
  const int64_t length = image.shape()[1];
  const double step = static_cast<double>(length) / static_cast<double>(axis.scaled);
  const double stretch = std::max(step, 1.0);
  const double reach = (is_bicubic ? 2 : 1) * stretch;
  Tensor result(DType::u8, {axis.count, rows, kColours});
  uint8_t* out = result.values<uint8_t>().data();
  std::vector<double> weights;
  for (int64_t place = axis.first; place < axis.first + axis.count; ++place) {
    const double centre = (static_cast<double>(place) + 0.5) * step;
    const int64_t start = std::max<int64_t>(std::lround(centre - reach), 0);
    weights.resize(std::min<int64_t>(std::lround(centre + reach), length) - start);
    for (int64_t at = start; double& weight : weights)
      weight = filter_weight((static_cast<double>(at++) + 0.5 - centre) / stretch, is_bicubic);
    const double share = 1 / std::accumulate(weights.begin(), weights.end(), 0.0);
    for (int64_t row = 0; row < rows; ++row) {
      std::array<double, kColours> sums{};
      const uint8_t* pixel = static_cast<const uint8_t*>(image.data()) + (row * length + start) * kColours;
      for (const double weight : weights)
        for (double& sum : sums) sum += weight * *pixel++;
      for (const double sum : sums) *out++ = static_cast<uint8_t>(std::clamp(sum * share + 0.5, 0.0, 255.0));
    }
  }
  return result;
}

std::pair<ScaledAxis, ScaledAxis> placement(const Preprocess& how, int64_t rows, int64_t columns) {
  using Fit = Preprocess::Fit;
  const auto placed = [&](int64_t height, int64_t width) {
    return std::pair{ScaledAxis(height, how.height), ScaledAxis(width, how.width)};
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
  const Tensor scaled = scaled_rows_as_columns(scaled_rows_as_columns(image, across, is_bicubic), down, is_bicubic);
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
