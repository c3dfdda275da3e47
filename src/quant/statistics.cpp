#include "quant/statistics.h"

#include <cmath>

namespace planish {

float typical(std::span<const float> powers) {
  std::vector<float> alive;
  std::ranges::copy_if(powers, std::back_inserter(alive), [](float power) { return power > 1e-20F; });
  if (alive.empty()) return 1;
  const auto middle = alive.begin() + std::ssize(alive) / 2;
  std::ranges::nth_element(alive, middle);
  return *middle;
}

float largest_magnitude(const EncodedTensor& tensor, ThreadPool& threads) {
  std::vector<std::vector<float>> rows(threads.size(), std::vector<float>(tensor.columns()));
  std::vector<uint32_t> peaks(tensor.rows());
  threads.for_each(tensor.rows(), [&](int64_t row, int thread) {
    tensor.decode_row(row, rows[thread].data());
    uint32_t peak = 0;
    for (const float value : rows[thread]) peak = std::max(peak, std::bit_cast<uint32_t>(std::abs(value)));
    peaks[row] = std::min(peak, std::bit_cast<uint32_t>(INFINITY));
  });
  tensor.release();
  return peaks.empty() ? 0 : std::bit_cast<float>(std::ranges::max(peaks));
}

std::vector<float> diagonal_of(const Tensor& square) {
  std::vector<float> diagonal(square.shape()[0]);
  for (size_t index = 0; index < diagonal.size(); ++index)
    diagonal[index] = square.values<float>()[index * (diagonal.size() + 1)];
  return diagonal;
}

void add_assumed_patches(const Tensor& hessian, int64_t taps, float power) {
  // Beside a power of 1 that is each entry's own. They are modest, so that white noise loses little by them.
  constexpr float kSharedInChannel = 1;
  constexpr float kSharedByAll = 0.3F;
  const int64_t width = hessian.shape()[0];
  const int64_t channels = width / taps;
  const std::span<float> entries = hessian.values<float>();
  for (float& entry : entries) entry += kSharedByAll * power;
  for (int64_t row = 0; row < width; ++row) {
    for (int64_t column = row % channels; column < width; column += channels)
      entries[row * width + column] += kSharedInChannel * power;
    entries[row * width + row] += power;
  }
}

Tensor assumed_patch_hessian(int64_t taps, int64_t channels) {
  Tensor hessian(DType::f32, {taps * channels, taps * channels});
  add_assumed_patches(hessian, taps, 1);
  return hessian;
}

void transpose_square(float* entries, int64_t width, ThreadPool& threads) {
  constexpr int64_t kBand = 8;
  threads.for_each(ceil_div(width, kBand), [&](int64_t band, int) {
    const int64_t end = std::min(width, (band + 1) * kBand);
    for (int64_t column = 0; column < end; ++column)
      for (int64_t row = std::max(band * kBand, column + 1); row < end; ++row)
        std::swap(entries[row * width + column], entries[column * width + row]);
  });
}

}  // namespace planish
