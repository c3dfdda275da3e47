// Kernels that join or rank the elements along axes.

#include "backends/cuda/plugin/kernels/numbers.h"

namespace planish::cuda {
namespace {

template <class Number>
struct Joiner {
  Function function;

  PLANISH_DEVICE Number neutral() const {
    if (function == Function::add || function == Function::mul) return function == Function::mul;
    if constexpr (std::is_same_v<Number, float>)
      return function == Function::min ? INFINITY : -INFINITY;
    else
      return function == Function::min ? INT64_MAX : INT64_MIN;
  }
  PLANISH_DEVICE Number operator()(Number a, Number b) const {
    using Wrapping = std::conditional_t<std::is_same_v<Number, float>, float, uint64_t>;
    if (function == Function::add) return static_cast<Wrapping>(a) + static_cast<Wrapping>(b);
    if (function == Function::mul) return static_cast<Wrapping>(a) * static_cast<Wrapping>(b);
    return function == Function::min ? Smaller{}(a, b) : Larger{}(a, b);
  }
};

/// A thread takes a short line, and a warp one part of a long one.
template <class Number, bool kInWarps>
PLANISH_KERNEL(kThreads)
reduce(ReduceJob job) {
  const Joiner<Number> join{job.function};
  const auto make = [&](int64_t place) {
    int64_t line = place;
    const int64_t share = parts_of(job.joined.size, job.parts);
    const int64_t first = take_coordinate(line, job.parts) * share;
    const int64_t end = Smaller{}(first + share, job.joined.size);
    const int64_t base = offsets_at(job.kept, line)[0];
    Number result = join.neutral();
    for (int64_t at = first + (kInWarps ? lane_index() : 0); at < end; at += kInWarps ? kLanes : 1)
      result = join(result, static_cast<const Number*>(job.x)[base + offsets_at(job.joined, at)[0]]);
    if constexpr (kInWarps) result = join_lanes(result, join);
    if constexpr (std::is_same_v<Number, float>) result /= job.divisor;
    if (!kInWarps || lane_index() == 0) static_cast<Number*>(job.out)[place] = result;
  };
  if constexpr (kInWarps)
    for_each_in_warps(job.kept.size * job.parts, make);
  else
    for_each_element(job.kept.size * job.parts, make);
}

PLANISH_DEVICE int64_t line_start(int64_t line, int64_t length, int64_t inner) {
  const int64_t within = take_coordinate(line, inner);
  return line * length * inner + within;
}

PLANISH_KERNEL(kThreads, 4) softmax(SoftmaxJob job) {
  const Lines& lines = job.lines;
  for_each_in_warps(lines.outer * lines.inner, [&](int64_t line) {
    const int64_t base = line_start(line, lines.length, lines.inner);
    const auto each = [&](const auto& body) {
      for (int64_t i = lane_index(); i < lines.length; i += kLanes) body(base + i * lines.inner);
    };
    float peak = -INFINITY;
    each([&](int64_t at) { peak = Larger{}(peak, lines.x[at]); });
    peak = join_lanes(peak, Larger{});
    float total = 0;
    each([&](int64_t at) { total += expf(lines.x[at] - peak); });
    total = join_lanes(total, Sum{});
    each([&](int64_t at) { job.out[at] = expf(lines.x[at] - peak) / total; });
  });
}

/// Each result is the best of those that rank below the one before.
PLANISH_KERNEL(kThreads) pick_top(TopJob job) {
  const Lines& lines = job.lines;
  for_each_in_warps(lines.outer * lines.inner, [&](int64_t line) {
    const float* x = lines.x + line_start(line, lines.length, lines.inner);
    uint64_t last = UINT64_MAX;
    for (int64_t rank = 0; rank < job.count; ++rank) {
      uint64_t best = 0;
      for (int64_t i = lane_index(); i < lines.length; i += kLanes) {
        const uint32_t order = order_of(x[i * lines.inner]);
        const uint64_t key = ranking_key(job.largest ? order : ~order, i);
        if (key < last) best = Larger{}(best, key);
      }
      last = join_lanes(best, Larger{});
      if (lane_index() > 0) continue;
      const int64_t at = line_start(line, job.count, lines.inner) + rank * lines.inner;
      job.indices[at] = index_in(last);
      job.values[at] = x[index_in(last) * lines.inner];
    }
  });
}

constexpr int kBinsInBlock = 4096;

PLANISH_KERNEL(kThreads) count_bins(HistogramJob job) {
  auto& counts = shared_memory<std::array<uint32_t, kBinsInBlock>>();
  const int first = static_cast<int>(blockIdx.y) * kBinsInBlock;
  const int bins = Smaller{}(job.bins - first, kBinsInBlock);
  for (int bin = thread_index(); bin < bins; bin += kThreads) counts[bin] = 0;
  sync_block();
  const float low = *job.low;
  const float density = static_cast<float>(job.bins) / (*job.high - low);
  for_each_element(job.size, [&](int64_t at) {
    if (std::isnan(job.x[at])) return;
    const auto bin = static_cast<int>(fminf(fmaxf((job.x[at] - low) * density, 0), static_cast<float>(job.bins - 1)));
    if (bin >= first && bin < first + bins) atomic_add(&counts[bin - first], 1);
  });
  sync_block();
  for (int bin = thread_index(); bin < bins; bin += kThreads)
    if (counts[bin]) atomic_add(reinterpret_cast<std::array<uint32_t, 2>*>(job.counts)[first + bin], counts[bin]);
}

template <class Number>
void start_reduction(const Launcher& launcher, const ReduceJob& job) {
  if (job.joined.size > kLanes / 2)
    start_on_warps(launcher, reduce<Number, true>, job.kept.size * job.parts, job);
  else
    start_on_elements(launcher, reduce<Number, false>, job.kept.size * job.parts, job);
}

/// A warp for each line.
template <class Number>
PLANISH_KERNEL(kThreads, 1)
scan(ScanJob job) {
  for_each_in_warps(job.outer * job.inner, [&](int64_t line) {
    const int64_t inner = take_coordinate(line, job.inner);
    Number carried = 0;
    for (int64_t first = 0; first < job.length; first += kLanes) {
      const int64_t step = first + lane_index();
      const int64_t at = (line * job.length + (job.is_reversed ? job.length - 1 - step : step)) * job.inner + inner;
      Number sum = step < job.length ? static_cast<const Number*>(job.x)[at] : 0;
      for (int distance = 1; distance < kLanes; distance *= 2) {
        const Number earlier = of_lane(sum, (lane_index() - distance) & (kLanes - 1));
        if (lane_index() >= distance) sum += earlier;
      }
      const Number before = of_lane(sum, (lane_index() - 1) & (kLanes - 1));
      if (step < job.length)
        static_cast<Number*>(job.out)[at] = carried + (!job.is_exclusive ? sum : lane_index() > 0 ? before : 0);
      carried += of_lane(sum, kLanes - 1);
    }
  });
}

}  // namespace

void enqueue(const Launcher& launcher, const ScanJob& job) {
  start_on_warps(launcher, job.dtype == DType::f32 ? scan<float> : scan<uint64_t>, job.outer * job.inner, job);
}

void enqueue(const Launcher& launcher, const ReduceJob& job) {
  job.dtype == DType::f32 ? start_reduction<float>(launcher, job) : start_reduction<int64_t>(launcher, job);
}

void enqueue(const Launcher& launcher, const SoftmaxJob& job) {
  start_on_warps(launcher, softmax, job.lines.outer * job.lines.inner, job);
}

void enqueue(const Launcher& launcher, const TopJob& job) {
  start_on_warps(launcher, pick_top, job.lines.outer * job.lines.inner, job);
}

void enqueue(const Launcher& launcher, const HistogramJob& job) {
  constexpr int64_t kElementsInBlock = 64 * kThreads;  // so that clearing and adding the bins is worth it
  start(launcher, count_bins, dim3(blocks_for(job.size, kElementsInBlock), parts_of(job.bins, kBinsInBlock)), kThreads,
        job);
}

}  // namespace planish::cuda
