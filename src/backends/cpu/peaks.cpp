#include "backends/cpu/cpu_backend.h"
#include "base/progress.h"
#include "base/system.h"

namespace planish {
namespace {

// The best of a few short runs, since noise only slows one. `task` returns how much it did.
template <class Task>
double best_rate(ThreadPool& threads, int64_t tasks, const Task& task) {
  constexpr int kRuns = 5;
  double best = 0;
  for (int run = 0; run < kRuns; ++run) {
    std::atomic<double> done = 0;
    const Stopwatch watch;
    threads.for_each(tasks, [&](int64_t index, int) { done += task(index); });
    best = std::max(best, done / watch.seconds());
  }
  return best;
}

}  // namespace

Peaks CpuBackend::measure_peaks(ThreadPool& threads) const {
  constexpr int64_t kTurns = 100'000;
  constexpr int64_t kPartFloats = 1 << 18;
  const int64_t tasks = 16 * int64_t{threads.size()};
  const auto bytes = static_cast<int64_t>(std::min<uint64_t>(512 << 20, memory_limit() / 16));  // beyond the caches
  const std::shared_ptr<std::byte> memory = allocate(bytes);
  auto* floats = reinterpret_cast<float*>(memory.get());
  const int64_t parts = bytes / (kPartFloats * int64_t{sizeof(float)});
  threads.for_each(parts, [&](int64_t part, int) { std::fill_n(floats + part * kPartFloats, kPartFloats, 1.0F); });
  const auto read = [&](int64_t part) {
    // One row times a strip is a plain read, with the prefetching that weights get.
    const float* strip = floats + part * kPartFloats;
    const float one = 1;
    std::array<float, cpu::kStripWidth> sums{};
    constexpr int64_t kAhead = 2048;
    isa_.multiply_panel({.a = &one,
                         .b = strip,
                         .rows = 1,
                         .depth = kPartFloats / cpu::kStripWidth,
                         .c = {sums.data()},
                         .a_step = 0,
                         .b_step = cpu::kStripWidth,
                         .panels = 2,
                         .ahead = {reinterpret_cast<const uint8_t*>(strip + kAhead), kPartFloats * sizeof(float)}});
    return double{kPartFloats * sizeof(float)};
  };
  return {best_rate(threads, tasks, [&](int64_t) { return isa_.spin(kTurns); }),
          best_rate(threads, tasks, [&](int64_t) { return isa_.integers.spin(kTurns); }),
          best_rate(threads, parts, read)};
}

}  // namespace planish
