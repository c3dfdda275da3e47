#include <cmath>
#include <random>

#include "gpu_bench.h"

namespace planish::bench {

Tensor random_normal(std::vector<int64_t> shape, float deviation, uint64_t seed) {
  const Tensor tensor(DType::f32, std::move(shape));
  std::mt19937_64 random(seed);
  for (std::normal_distribution<float> normal(0, deviation); float& number : tensor.values<float>())
    number = normal(random);
  return tensor;
}

Constant random_int4(int64_t rows, int64_t columns, uint64_t seed, ThreadPool& threads) {
  constexpr float kDeviation = 4.6F * 74;  // of a uniform code times a uniform scale
  const auto weight =
      std::make_shared<EncodedTensor>(EncodedTensor::blank({rows, columns}, Encoding::integer_weights(4)));
  threads.for_each(rows, [&](int64_t row, int) {
    std::minstd_rand random(static_cast<uint32_t>(std::mt19937_64(seed << 32 | row)()));
    const int64_t words = TensorView(weight->codes()).columns();
    for (uint32_t& word : weight->codes().values<uint32_t>().subspan(row * words, words)) {
      const auto low = static_cast<uint32_t>(random() >> 8 & 0xffff);
      word = static_cast<uint32_t>(random() >> 8 << 16) | low;
    }
    for (uint8_t& scale : weight->scales(0).values<uint8_t>().subspan(row * words / 4, words / 4))
      scale = random() >> 8;
  });
  std::ranges::fill(weight->scales(1).values<BFloat16>(),
                    BFloat16(1 / (kDeviation * std::sqrt(static_cast<float>(columns)))));
  return weight;
}

}  // namespace planish::bench
