// The uses of Tiles that need no tensor cores: the product with one row, and expansion for cuBLASLt.

#include "backends/cuda/plugin/kernels/tiles.h"

namespace planish::cuda {
namespace {

template <class Share>
PLANISH_KERNEL(kProductThreads, Share::kBlocks)
multiply_one_row(TileProductJob job) {
  const StripWork work(job);
  if (work.is_idle()) return;
  const uint16_t* x = static_cast<const uint16_t*>(job.x);
  std::array<float, 4> sums{};
  work.for_each_tile<Share>(job, [&](const Share& share, int step) {
    PLANISH_UNROLL
    for (int chunk = 0; chunk < 4; ++chunk) {
      const Eight inputs = eight_of(load_words<4>(x + step * Tiles::kInputs + Share::column_of(chunk)), job.dtype);
      PLANISH_UNROLL
      for (int output = 0; output < 4; ++output) {
        const Eight weights = eight_of(share.weights(job.format, output, chunk), DType::f16);
        PLANISH_UNROLL
        for (int i = 0; i < 8; ++i) sums[output] = fmaf(weights[i], inputs[i], sums[output]);
      }
    }
  });
  PLANISH_UNROLL
  for (int output = 0; output < 4; ++output) {
    const float sum = join_lanes<4>(sums[output], Sum{});
    if (lane_index() % 4 == 0) work.sums[8 * output + lane_index() / 4] = sum;
  }
}

template <class Share>
PLANISH_KERNEL(kThreads, 1)
expand(ExpandJob job) {
  const int64_t width = int64_t{job.steps} * Tiles::kInputs;
  for_each_in_warps(int64_t{job.matrix.strips} * job.steps, [&](int64_t tile) {
    Share share;
    share.load(job.matrix, job.format, tile);
    const int64_t column = take_coordinate(tile, job.steps) * Tiles::kInputs;
    const int64_t corner = (tile * Tiles::kOutputs + lane_index() / 4) * width + column;
    PLANISH_UNROLL
    for (int index = 0; index < 16; ++index) {
      const Chunk weights = share.weights(job.format, index / 4, index % 4);
      const int64_t at = corner + index / 4 * 8 * width + Share::column_of(index % 4);
      if (job.to == DType::f16)
        store_words(static_cast<uint16_t*>(job.out) + at, weights);
      else
        store_eight(job.out, job.to, at, eight_of(weights, DType::f16));
    }
  });
}

}  // namespace

void enqueue(const Launcher& launcher, const TileProductJob& job) {
  if (job.uses_tensor_cores) return enqueue_on_tensor_cores(launcher, job);
  with_share(job.format, [&](auto share) {
    start(launcher, multiply_one_row<decltype(share)>, product_grid(job), kProductThreads, job);
  });
}

void enqueue(const Launcher& launcher, const ExpandJob& job) {
  with_share(job.format, [&](auto share) {
    start_on_warps(launcher, expand<decltype(share)>, int64_t{job.matrix.strips} * job.steps, job);
  });
}

}  // namespace planish::cuda
