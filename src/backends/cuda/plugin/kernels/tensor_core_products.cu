// Tiles times up to 16 rows at a time. The weights are the tall operand, so that few rows waste little. A sum does not
// depend on the order of its terms, so a lane's eight neighbouring inputs serve as its depths of two fragments.

#include "backends/cuda/plugin/kernels/tiles.h"

namespace planish::cuda {
namespace {

template <bool kBf16>
PLANISH_DEVICE Chunk as_operand(Chunk weights) {
  if constexpr (kBf16) {
    PLANISH_UNROLL
    for (uint32_t& pair : weights.at) pair = bf16_pair(from_pair(pair, 0, DType::f16), from_pair(pair, 1, DType::f16));
  }
  return weights;
}

template <class Share, bool kBf16>
PLANISH_KERNEL(kProductThreads, Share::kBlocks)
multiply_few_rows(TileProductJob job) {
  const StripWork work(job);
  if (work.is_idle()) return;
  const int first_row = static_cast<int>(blockIdx.z) * TileProductJob::kRowsInBlock;
  const int rows = job.rows - first_row;
  const int g = lane_index() / 4;
  const int t = lane_index() % 4;
  std::array<const uint16_t*, 2> x;
  PLANISH_UNROLL
  for (int eight = 0; eight < 2; ++eight) {
    const int64_t row = first_row + Smaller{}(8 * eight + g, rows - 1);  // the sums of a repeated row are dropped
    x[eight] = static_cast<const uint16_t*>(job.x) + row * job.steps * Tiles::kInputs;
  }

  std::array<std::array<std::array<float, 4>, 2>, 2> sums{};  // by 16 outputs, and by 8 rows
  work.for_each_tile<Share>(job, [&](const Share& share, int step) {
    PLANISH_UNROLL
    for (int chunk = 0; chunk < 4; ++chunk) {
      const int column = step * Tiles::kInputs + Share::column_of(chunk);
      const std::array inputs{load_words<4>(x[0] + column), load_words<4>(x[1] + column)};
      PLANISH_UNROLL
      for (int sixteen = 0; sixteen < 2; ++sixteen) {
        const Chunk upper = as_operand<kBf16>(share.weights(job.format, 2 * sixteen, chunk));
        const Chunk lower = as_operand<kBf16>(share.weights(job.format, 2 * sixteen + 1, chunk));
        PLANISH_UNROLL
        for (int i = 0; i < 4; i += 2) {
          const std::array fragment{upper.at[i], lower.at[i], upper.at[i + 1], lower.at[i + 1]};
          multiply_fragments<kBf16>(sums[sixteen][0], fragment, inputs[0].at[i], inputs[0].at[i + 1]);
          multiply_fragments<kBf16>(sums[sixteen][1], fragment, inputs[1].at[i], inputs[1].at[i + 1]);
        }
      }
    }
  });

  PLANISH_UNROLL
  for (int index = 0; index < 16; ++index) {
    const int sixteen = index / 8;
    const int eight = index / 4 % 2;
    const int row = 8 * eight + 2 * t + index % 2;
    if (row < rows)
      work.sums[(first_row + row) * job.stride + 16 * sixteen + index % 4 / 2 * 8 + g] =
          sums[sixteen][eight][index % 4];
  }
}

}  // namespace

void enqueue_on_tensor_cores(const Launcher& launcher, const TileProductJob& job) {
  with_share(job.format, [&](auto share) {
    using Share = decltype(share);
    start(launcher, job.dtype == DType::bf16 ? multiply_few_rows<Share, true> : multiply_few_rows<Share, false>,
          product_grid(job), kProductThreads, job);
  });
}

}  // namespace planish::cuda
