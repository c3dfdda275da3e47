#include "quant/channel_scaling.h"

#include <cmath>
#include <numeric>

#include "quant/rounders.h"
#include "quant/statistics.h"

namespace planish {
namespace {

constexpr int64_t kMostSampledRows = 4096;

float usable_factor(float factor) {
  constexpr float kLargestFactor = 1e6F;
  return std::clamp(factor, 1 / kLargestFactor, kLargestFactor);
}

// Each weight counts alike, whatever its size.
std::vector<float> column_powers(std::span<const Constant> weights) {
  std::vector<float> total(weights[0]->columns());
  std::vector<float> row(total.size());
  for (const Constant& weight : weights) {
    std::vector<double> sums(total.size());
    for (int64_t index = 0; index < weight->rows(); index += ceil_div(weight->rows(), kMostSampledRows)) {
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

// Over the usual channel's, and never next to nothing.
std::vector<float> relative_sizes(std::span<const float> columns, int64_t taps) {
  constexpr float kLeast = 1e-4F;
  std::vector<float> sizes = summed_over_taps(columns, std::max<int64_t>(taps, 1));
  for (const float usual = typical(sizes); float& size : sizes) size = std::max(size / usual, kLeast);
  return sizes;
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
  const std::vector<float> powers = summed_over_taps(input_powers, taps);
  const std::vector<float> columns = summed_over_taps(column_powers(weights), taps);
  const float usual_input = typical(powers);
  const float usual_column = typical(columns);
  std::vector<float> factors;
  for (size_t channel = 0; channel < powers.size(); ++channel) {
    const float ratio = (columns[channel] / usual_column + kEmptyColumn) / (powers[channel] / usual_input + quietest);
    factors.push_back(usable_factor(std::pow(ratio, 0.25F)));
  }
  return factors;
}

std::vector<float> smoothquant_factors(std::span<const Constant> weights, std::span<const float> peaks, int64_t taps) {
  std::vector<float> column_peaks(peaks.size());
  std::vector<float> row(peaks.size());
  for (const Constant& weight : weights) {
    for (int64_t index = 0; index < weight->rows(); ++index) {
      weight->decode_row(index, row.data());
      for (size_t column = 0; column < row.size(); ++column)
        column_peaks[column] = std::max(column_peaks[column], std::abs(row[column]));
    }
  }
  std::vector<float> factors = relative_sizes(column_peaks, taps);
  std::ranges::transform(factors, relative_sizes(peaks, taps), factors.begin(), [](float of_weights, float of_inputs) {
    return usable_factor(std::sqrt(of_weights / of_inputs));
  });
  return factors;
}

std::vector<float> awq_factors(std::span<const Constant> weights, std::span<const float> mean_sizes,
                               std::span<const float> powers, int64_t taps, ThreadPool& threads) {
  constexpr int kExponents = 20;
  constexpr int64_t kTrialRows = 32;
  const int64_t width = std::ssize(powers);
  const std::vector<float> sizes = relative_sizes(mean_sizes, taps);
  std::vector<float> best(sizes.size(), 1);
  double least = INFINITY;
  for (int step = 0; step < kExponents; ++step) {
    std::vector<float> factors(sizes.size());
    std::ranges::transform(sizes, factors.begin(), [&](float size) {
      return usable_factor(std::pow(size, -static_cast<float>(step) / kExponents));
    });
    std::vector<float> scaled(powers.begin(), powers.end());
    for (size_t column = 0; float& power : scaled) power *= std::pow(factors[column++ % factors.size()], 2.0F);
    const InputTransform transform(width, factors, false);
    const Feedback costs = Feedback::none(width, scaled);
    double loss = 0;
    for (const Constant& weight : weights) {
      std::vector<int64_t> rows;
      for (int64_t row = 0; row < weight->rows(); row += ceil_div(weight->rows(), kTrialRows)) rows.push_back(row);
      const double share = static_cast<double>(weight->rows()) / static_cast<double>(rows.size());
      loss += share * costs.unit *
              round_weight(*weight->picked_rows(rows), Encoding::integer_weights(4), {transform, costs, threads})
                  .errors.loss;
    }
    if (loss < least) std::tie(least, best) = std::pair{loss, std::move(factors)};
  }
  return best;
}

void level_blocks(std::span<const Constant> weights, int64_t block, std::span<float> factors) {
  const std::vector<float> columns = column_powers(weights);
  std::vector<float> powers(factors.size() / block);
  for (size_t column = 0; column < factors.size(); ++column)
    powers[column / block] += columns[column] / (factors[column] * factors[column]);
  const std::vector<float> shares = relative_sizes(powers, 0);
  for (size_t column = 0; column < factors.size(); ++column) factors[column] *= std::sqrt(shares[column / block]);
}

}  // namespace planish
