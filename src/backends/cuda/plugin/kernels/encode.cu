// Encode on its own, with any encoding.

#include "backends/cuda/plugin/kernels/numbers.h"

namespace planish::cuda {
namespace {

PLANISH_KERNEL(kThreads) encode_groups(EncodeJob job) {
  const int64_t groups = parts_of(job.width, job.group);
  for_each_in_warps(job.rows * groups, [&](int64_t row) {
    const int64_t column = take_coordinate(row, groups) * job.group;
    const int64_t first = row * job.width + column + lane_index();
    const int64_t end = row * job.width + Smaller{}(column + job.group, job.width);
    float lowest = 0;
    float highest = 0;
    for (int64_t at = first; at < end; at += kLanes) {
      lowest = Smaller{}(lowest, job.x[at]);
      highest = Larger{}(highest, job.x[at]);
    }
    lowest = join_lanes(lowest, Smaller{});
    highest = join_lanes(highest, Larger{});
    Rounding rounding = Rounding::spanning(job.grid, Larger{}(-lowest, highest));
    if (job.finds_zero_point) {
      rounding.scale = Larger{}((highest - lowest) / job.grid.top, kNegligiblePeak);
      rounding.zero_point = rintf(-lowest / rounding.scale);
    }
    for (int64_t at = first; at < end; at += kLanes) job.out[at] = rounding.rounded(job.x[at]);
  });
}

PLANISH_KERNEL(kThreads) encode_as_given(EncodeGivenJob job) {
  for_each_element(job.scale_and_zero_point.size, [&](int64_t place) {
    const auto at = offsets_at(job.scale_and_zero_point, place);
    job.out[place] =
        Rounding{job.grid, job.scale[at[0]], job.zero_point ? job.zero_point[at[1]] : 0}.rounded(job.x[place]);
  });
}

}  // namespace

void enqueue(const Launcher& launcher, const EncodeJob& job) {
  start_on_warps(launcher, encode_groups, job.rows * parts_of(job.width, job.group), job);
}

void enqueue(const Launcher& launcher, const EncodeGivenJob& job) {
  start_on_elements(launcher, encode_as_given, job.scale_and_zero_point.size, job);
}

}  // namespace planish::cuda
