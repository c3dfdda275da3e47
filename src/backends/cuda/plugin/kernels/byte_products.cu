// Products of bytes with weights in the caller's rows, dense or 2:4.

#include "backends/cuda/plugin/kernels/threads.h"
#include "ops/sparse_row.h"

namespace planish::cuda {
namespace {

/// A warp for each sum. Neighbouring warps read the same weights.
PLANISH_KERNEL(kThreads) multiply_bytes(ByteProductJob job) {
  for_each_in_warps(job.batch * job.outputs * job.rows, [&](int64_t weight_row) {
    const int64_t row_in_matrix = take_coordinate(weight_row, job.rows);
    int64_t matrix = weight_row;
    const int64_t output = take_coordinate(matrix, job.outputs);
    const int64_t row = matrix * job.rows + row_in_matrix;
    int32_t sum = 0;
    for (int value = lane_index(); value < job.weights_in_row; value += kLanes) {
      const int64_t column =
          job.places ? SparseRow::column_of(value, job.places + weight_row * job.places_in_row) : value;
      if (column < job.depth)
        sum += job.x[row * job.depth + column] * job.weights[weight_row * job.weights_in_row + value];
    }
    const int64_t total = join_lanes(int64_t{sum}, Sum{});
    if (lane_index() == 0) job.out[row * job.outputs + output] = static_cast<int32_t>(total);
  });
}

}  // namespace

void enqueue(const Launcher& launcher, const ByteProductJob& job) {
  start_on_warps(launcher, multiply_bytes, job.batch * job.outputs * job.rows, job);
}

}  // namespace planish::cuda
