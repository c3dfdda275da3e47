#include "convert/low_rank.h"

#include <cmath>

#include "base/file.h"
#include "base/tensor.h"

namespace planish {
namespace {

Tensor flipped(const Tensor& matrix) {
  const int64_t rows = matrix.shape()[0];
  const int64_t columns = matrix.shape()[1];
  const Tensor result(DType::f32, {columns, rows});
  const std::span<const float> from = matrix.values<float>();
  const std::span<float> to = result.values<float>();
  for (int64_t at = 0; at < matrix.size(); ++at) to[at % columns * rows + at / columns] = from[at];
  return result;
}

void set_lengths(std::span<float> weights, int64_t columns, const LowRankUpdate& update) {
  const auto for_each_weight = [&](const auto& visit) {
    for (size_t row = 0; row < weights.size() / columns; ++row)
      for (size_t column = 0; column < columns; ++column)
        visit(weights[row * columns + column], update.transposed ? column : row);
  };
  std::vector<double> factors(update.magnitudes.size());
  for_each_weight([&](double weight, size_t output) { factors[output] += weight * weight; });
  for (size_t output = 0; output < factors.size(); ++output)
    if (factors[output] > 0) factors[output] = update.magnitudes.values<float>()[output] / std::sqrt(factors[output]);
  for_each_weight([&](float& weight, size_t output) { weight = static_cast<float>(weight * factors[output]); });
}

}  // namespace

Tensor apply_update(const Tensor& weight, const LowRankUpdate& update, ThreadPool& threads) {
  const Tensor left = update.transposed ? flipped(update.down) : update.up;
  const Tensor right = update.transposed ? flipped(update.up) : update.down;
  const int64_t rank = right.shape()[0];
  const int64_t columns = right.shape()[1];
  Tensor result(DType::f32, weight.shape());
  convert_elements(weight.data(), weight.dtype(), result.data(), DType::f32, weight.size());
  release_mapped(weight.data(), weight.bytes());
  threads.for_each(left.shape()[0], [&](int64_t row, int /*thread*/) {
    float* __restrict sums = result.values<float>().data() + row * columns;
    for (int64_t term = 0; term < rank; ++term) {
      const float factor = update.scale * left.values<float>()[row * rank + term];
      const float* __restrict direction = right.values<float>().data() + term * columns;
      for (int64_t column = 0; column < columns; ++column) sums[column] += factor * direction[column];
    }
  });
  if (update.magnitudes.size() > 0) set_lengths(result.values<float>(), columns, update);
  return result;
}

}  // namespace planish
