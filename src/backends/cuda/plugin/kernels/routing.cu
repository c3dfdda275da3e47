// Takes rows to their experts and back.

#include "backends/cuda/plugin/kernels/threads.h"

namespace planish::cuda {
namespace {

/// A block for each expert, and a run of the choices for each thread.
PLANISH_KERNEL(kThreads) route(RouteJob job, Fault* fault) {
  const int64_t expert = blockIdx.x;
  const int64_t share = parts_of(job.count, kThreads);
  const int64_t first = thread_index() * share;
  const int64_t end = Smaller{}(first + share, job.count);
  const auto choice_at = [&](int64_t slot) {
    const int64_t choice = job.choices[slot];
    if (choice >= 0 && choice < job.experts) return choice;
    fault->kind = Fault::kNoSuchExpert;
    return int64_t{0};
  };
  int64_t of_earlier_experts = 0;
  int64_t own = 0;
  for (int64_t slot = first; slot < end; ++slot) {
    const int64_t choice = choice_at(slot);
    of_earlier_experts += choice < expert;
    own += choice == expert;
  }
  auto& by_thread = shared_memory<std::array<int64_t, kThreads>>();
  by_thread[thread_index()] = own;
  int64_t place = join_block(of_earlier_experts, Sum{});
  for (int thread = 0; own > 0 && thread < thread_index(); ++thread) place += by_thread[thread];
  for (int64_t slot = first; slot < end; ++slot) {
    if (choice_at(slot) != expert) continue;
    job.rows[place] = slot / job.per_row;
    job.places[slot] = place++;
  }
}

PLANISH_KERNEL(kThreads) mix(MixJob job) {
  for_each_element(job.rows * job.width, [&](int64_t place) {
    int64_t row = place;
    const int64_t column = take_coordinate(row, job.width);
    float sum = 0;
    for (int64_t slot = row * job.per_row; slot < (row + 1) * job.per_row; ++slot)
      sum = fmaf(job.weights[slot], job.sorted[job.places[slot] * job.width + column], sum);
    job.out[place] = sum;
  });
}

}  // namespace

void enqueue(const Launcher& launcher, const RouteJob& job) {
  start(launcher, route, job.experts, kThreads, job, launcher.fault);
}

void enqueue(const Launcher& launcher, const MixJob& job) {
  start_on_elements(launcher, mix, job.rows * job.width, job);
}

}  // namespace planish::cuda
