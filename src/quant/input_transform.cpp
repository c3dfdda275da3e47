#include "quant/input_transform.h"

#include <cmath>
#include <numeric>
#include <random>

#include "backends/cpu/isa.h"
#include "ops/quantization.h"
#include "quant/statistics.h"

namespace planish {
namespace {

// Each weight counts alike, whatever its size.
std::vector<float> column_powers(std::span<const Constant> weights) {
  constexpr int64_t kMaxRows = 4096;
  std::vector<float> total(weights[0]->columns());
  std::vector<float> row(total.size());
  for (const Constant& weight : weights) {
    std::vector<double> sums(total.size());
    for (int64_t index = 0; index < weight->rows(); index += ceil_div(weight->rows(), kMaxRows)) {
      weight->decode_row(index, row.data());
      for (size_t column = 0; column < row.size(); ++column) sums[column] += double{row[column]} * row[column];
    }
    const double all = std::accumulate(sums.begin(), sums.end(), 1e-300);
    for (size_t column = 0; column < row.size(); ++column) total[column] += static_cast<float>(sums[column] / all);
  }
  return total;
}

std::vector<float> summed_over_taps(std::span<const float> columns, int64_t taps) {
  std::vector<float> sums(columns.size() / taps);
  for (size_t column = 0; column < columns.size(); ++column) sums[column % sums.size()] += columns[column];
  return sums;
}

}  // namespace

// After rotation, rounding either side costs (power of the activations) x (power of the weights), which is least when
// the two are equal in every channel.
std::vector<float> balancing_factors(std::span<const Constant> weights, std::span<const float> input_powers,
                                     int64_t taps) {
  // Calibration may not have seen a quiet channel wake up, so none is trusted to be far below the usual. A
  // convolution's channels fire on rare features, and no rotation spreads that, so only its loudest are evened out.
  const float quietest = taps ? 8 : 0.05F;
  taps = std::max<int64_t>(taps, 1);
  constexpr float kEmptyColumn = 1e-12F;
  constexpr float kLargestFactor = 1e6F;
  const std::vector<float> powers = summed_over_taps(input_powers, taps);
  const std::vector<float> columns = summed_over_taps(column_powers(weights), taps);
  const float usual_input = typical(powers);
  const float usual_column = typical(columns);
  std::vector<float> factors;
  for (size_t channel = 0; channel < powers.size(); ++channel) {
    const float ratio = (columns[channel] / usual_column + kEmptyColumn) / (powers[channel] / usual_input + quietest);
    factors.push_back(std::clamp(std::pow(ratio, 0.25F), 1 / kLargestFactor, kLargestFactor));
  }
  return factors;
}

InputTransform::InputTransform(int64_t width, std::vector<float> factors, bool rotate) : forward_(std::move(factors)) {
  const int64_t largest_block = std::min(width & -width, Encoding::kActivationGroup);
  if (rotate && largest_block >= Rotate::kMinBlock) block_ = largest_block;
  if (forward_.empty() && !block_) return;

  if (forward_.empty()) forward_.resize(width, 1);
  // Without random signs, the rotation would gather a common offset of the channels into one of them.
  for (std::mt19937 random(1); float& factor : forward_) {
    factor = static_cast<float>(BFloat16(block_ && random() % 2 ? -factor : factor));
    inverse_.push_back(1 / factor);
  }
  const int64_t channels = std::ssize(forward_);
  factors_ = make_constant(converted(make_tensor(DType::f32, {channels}, forward_), DType::bf16));
  for (std::vector<float>* list : {&forward_, &inverse_}) {
    list->resize(width);
    for (int64_t column = channels; column < width; ++column) (*list)[column] = (*list)[column - channels];
  }
}

void InputTransform::scale_and_rotate(float* row, const std::vector<float>& scales) const {
  static const cpu::Isa& isa = cpu::chosen_isa();
  isa.scale_shift(row, scales.data(), nullptr, std::ssize(scales), row);
  if (block_) isa.rotate(row, std::ssize(scales), block_);
}

void InputTransform::apply_to_weight_row(float* row) const { scale_and_rotate(row, inverse_); }

void InputTransform::apply_to_hessian(const Tensor& hessian, ThreadPool& threads) const {
  if (!factors_) return;
  const int64_t width = hessian.shape()[0];
  float* entries = hessian.values<float>().data();
  const auto transform_rows = [&] {
    threads.for_each(width, [&](int64_t row, int) { scale_and_rotate(entries + row * width, forward_); });
  };
  transform_rows();
  transpose_square(entries, width, threads);
  transform_rows();
}

}  // namespace planish
