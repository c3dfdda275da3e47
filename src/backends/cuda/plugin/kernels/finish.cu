// What a FusedLinear does after its products: scales, bias, activation, gate and residual.

#include "backends/cuda/plugin/kernels/numbers.h"

namespace planish::cuda {
namespace {

/// What `kCount` neighbouring results of one product are made from. All is loaded before any is used.
template <int kCount>
struct ProductTerms {
  using Floats = std::array<float, kCount>;

  Floats sums{};
  Floats scales{};
  Floats biases{};

  PLANISH_DEVICE void load(const FinishJob& job, const FinishJob::Product& product, int64_t row, int64_t output) {
    constexpr int kSplitsAtOnce = 4;
    const float* first = static_cast<const float*>(product.sums) + row * job.stride + output;
    sums = load_floats<kCount>(first);
    if (product.scales) scales = load_floats<kCount>(product.scales + output);
    if (product.bias) biases = load_floats<kCount>(product.bias + output);
    for (int split = 1; split < product.splits; split += kSplitsAtOnce) {
      std::array<Floats, kSplitsAtOnce> parts;
      PLANISH_UNROLL
      for (int part = 0; part < kSplitsAtOnce; ++part)
        parts[part] = load_floats<kCount>(first + Smaller{}(split + part, product.splits - 1) * job.rows * job.stride);
      PLANISH_UNROLL
      for (int i = 0; i < kSplitsAtOnce * kCount; ++i)
        sums[i % kCount] += split + i / kCount < product.splits ? parts[i / kCount][i % kCount] : 0;
    }
  }

  PLANISH_DEVICE float result(const FinishJob& job, const FinishJob::Product& product, float row_scale, int i) const {
    const float sum = job.sums_are_integers ? static_cast<float>(static_cast<int32_t>(bits_of(sums[i]))) : sums[i];
    return (product.scales ? sum * scales[i] : sum) * row_scale + biases[i];
  }
};

template <int kCount>
PLANISH_KERNEL(kThreads, 1)
finish_products(FinishJob job) {
  const FinishJob::Product product = blockIdx.y == 0   ? job.products[0]
                                     : blockIdx.y == 1 ? job.products[1]
                                                       : job.products[2];
  for_each_element(job.rows * product.outputs / kCount, [&](int64_t row) {
    const int64_t output = take_coordinate(row, product.outputs / kCount) * kCount;
    const int64_t at = row * product.out_stride + output;
    const float row_scale = job.row_scales ? job.row_scales[row] : 1;
    std::array<float, kCount> residual{};
    if (job.residual) residual = load_floats<kCount>(job.residual + at);
    ProductTerms<kCount> first, second;
    first.load(job, product, row, output);
    if (job.gated) second.load(job, job.products[1], row, output);
    Words<kCount> results;
    PLANISH_UNROLL
    for (int i = 0; i < kCount; ++i) {
      const float gate = job.gated ? second.result(job, job.products[1], row_scale, i) : 1;
      results.at[i] = bits_of(activated(job.activation, first.result(job, product, row_scale, i)) * gate + residual[i]);
    }
    store_words(product.out + at, results);
  });
}

}  // namespace

void enqueue(const Launcher& launcher, const FinishJob& job) {
  int64_t results = 0;
  unsigned count = 0;
  bool goes_in_fours = true;
  for (unsigned index = 0; index < (job.gated ? 1 : kMaxSiblings); ++index) {
    const FinishJob::Product& product = job.products[index];
    results = std::max(results, job.rows * product.outputs);
    goes_in_fours &= (product.outputs | product.out_stride) % 4 == 0;
    if (product.outputs) count = index + 1;
  }
  start(launcher, goes_in_fours ? finish_products<4> : finish_products<1>,
        dim3(blocks_for(results, goes_in_fours ? 4 * kThreads : kThreads), count), kThreads, job);
}

}  // namespace planish::cuda
