// Writes keys and values into their pages, and attends token by token in f32, with the context split among warps.

#include "backends/cuda/plugin/kernels/pages.h"

namespace planish::cuda {
namespace {

constexpr int kHeads = AttentionJob::kHeadsInWarp;
static_assert(AttentionJob::kKeysInWarp == kLanes);
/// A lane sums four neighbouring elements of each stretch of a head.
constexpr int kStretch = 4 * kLanes;
/// Loads are issued together only if no branch guards them, so one that is not needed repeats another.
constexpr int kLoadsAtOnce = 8;
constexpr int kStretches = AttentionJob::kMaxHeadSize / kStretch;

template <DType kState>
PLANISH_KERNEL(kThreads)
store_heads(AttentionJob job) {
  for_each_in_warps(job.tokens * job.kv_heads * 2, [&](int64_t token) {
    const auto part = static_cast<int>(take_coordinate(token, 2));
    const float* head = (part == kKeys ? job.k : job.v) + token * job.head_size;
    const auto kv_head = static_cast<int>(take_coordinate(token, job.kv_heads));
    const int64_t position = position_of(job, token);
    const PagePart<kState> page(job, sequence_of(job, token), position, kv_head, part);
    const auto slot = static_cast<int>(position % AttentionJob::kPageTokens);
    Rounding rounding{};
    if constexpr (kState == DType::i8) {
      float peak = 0;
      for (int i = lane_index(); i < job.head_size; i += kLanes) peak = Larger{}(peak, fabsf(head[i]));
      rounding = Rounding::spanning({CodeGrid::Kind::integer, 127}, join_lanes(peak, Larger{}));
      if (lane_index() == 0) page.scale(slot) = std::isfinite(rounding.scale) ? rounding.scale : NAN;
    }
    for (int i = lane_index(); i < job.room; i += kLanes) {
      const float number = i < job.head_size ? head[i] : 0;
      store_number(page.at(slot, 0), kState, i, kState == DType::i8 ? rounding.code_of(number) : number);
    }
  });
}

/// exp(score - peak), but 0 while nothing has been visible.
PLANISH_DEVICE float weight_of(float score, float peak) { return expf(score - (peak == -INFINITY ? 0 : peak)); }

struct alignas(16) Queries {
  std::array<std::array<float, AttentionJob::kMaxHeadSize>, kHeads> by_head;
};

/// The running softmax of some query heads of one token, which share their keys.
template <DType kState>
struct HeadGroup {
  const AttentionJob& job;
  int64_t token;
  int kv_head;
  int first_head;
  int heads;
  std::array<float, kHeads> peaks;
  std::array<float, kHeads> totals{};
  std::array<std::array<float, 4 * kStretches>, kHeads> mixed{};

  template <class Body>
  PLANISH_DEVICE void for_each_head(const Body& body) const {
    PLANISH_UNROLL
    for (int head = 0; head < kHeads; ++head)
      if (head < heads) body(head);
  }

  PLANISH_DEVICE std::array<float, kHeads> products(const PagePart<kState>& keys, int slot) const {
    const Queries& queries = shared_memory<Queries>();
    std::array<float, kHeads> sums{};
    for (int first = 0; first < job.room; first += 8 * kLoadsAtOnce) {
      std::array<Eight, kLoadsAtOnce> key;
      PLANISH_UNROLL
      for (int load = 0; load < kLoadsAtOnce; ++load)
        key[load] = keys.template read<8>(slot, Smaller{}(first + 8 * load, job.room - 8));
      for_each_head([&](int head) {
        PLANISH_UNROLL
        for (int i = 0; i < 8 * kLoadsAtOnce; ++i)
          sums[head] = fmaf(key[i / 8][i % 8], queries.by_head[head][first + i], sums[head]);
      });
    }
    return sums;
  }

  /// Takes the keys from `base + first` to `base + end`, a lane for each.
  PLANISH_DEVICE void take(int64_t position, int64_t base, int first, int end) {
    const int64_t sequence = sequence_of(job, token);
    const auto first_slot = static_cast<int>(base % AttentionJob::kPageTokens);
    const bool is_visible = lane_index() >= first && lane_index() < end;
    std::array<float, kHeads> weights{};
    if (is_visible) weights = products({job, sequence, base, kv_head, kKeys}, first_slot + lane_index());
    for_each_head([&](int head) {
      const float score =
          is_visible ? score_of(job, weights[head], first_head + head, position - base - lane_index()) : -INFINITY;
      const float peak = Larger{}(peaks[head], join_lanes(score, Larger{}));
      const float fade = weight_of(peaks[head], peak);
      peaks[head] = peak;
      weights[head] = weight_of(score, peak);
      totals[head] = totals[head] * fade + join_lanes(weights[head], Sum{});
      PLANISH_UNROLL
      for (float& sum : mixed[head]) sum *= fade;
    });

    const PagePart<kState> values(job, sequence, base, kv_head, kValues);
    PLANISH_UNROLL
    for (int stretch = 0; stretch < kStretches; ++stretch)
      if (stretch * kStretch < job.room) mix(values, stretch, weights, first_slot, first, end);
  }

  PLANISH_DEVICE void mix(const PagePart<kState>& values, int stretch, const std::array<float, kHeads>& weights,
                          int first_slot, int first, int end) {
    const int element = Smaller{}(stretch * kStretch + 4 * lane_index(), job.room - 4);
    for (int key = first / kLoadsAtOnce * kLoadsAtOnce; key < end; key += kLoadsAtOnce) {
      std::array<std::array<float, 4>, kLoadsAtOnce> rows;
      PLANISH_UNROLL
      for (int row = 0; row < kLoadsAtOnce; ++row)
        rows[row] = values.template read<4>(first_slot + Larger{}(first, Smaller{}(key + row, end - 1)), element);
      for_each_head([&](int head) {
        PLANISH_UNROLL
        for (int row = 0; row < kLoadsAtOnce; ++row) {
          const float weight = of_lane(weights[head], key + row);
          PLANISH_UNROLL
          for (int i = 0; i < 4; ++i)
            mixed[head][4 * stretch + i] = fmaf(weight, rows[row][i], mixed[head][4 * stretch + i]);
        }
      });
    }
  }

  PLANISH_DEVICE void write() const {
    for_each_head([&](int head) {
      const int64_t line = token * job.heads + first_head + head;
      const bool is_whole = job.splits == 1;
      float* out =
          is_whole ? job.out + line * job.head_size : job.partials + (line * job.splits + blockIdx.z) * (job.room + 2);
      PLANISH_UNROLL
      for (int i = 0; i < 4 * kStretches; ++i) {
        const int element = i / 4 * kStretch + 4 * lane_index() + i % 4;
        if (element < job.head_size) out[element] = is_whole ? mixed[head][i] / totals[head] : mixed[head][i];
      }
      if (!is_whole && lane_index() < 2) out[job.room + lane_index()] = lane_index() ? totals[head] : peaks[head];
    });
  }
};

/// A block is one warp: x is the token, y the group of heads, and z the split.
template <DType kState>
PLANISH_KERNEL(kLanes)
attend_split(AttentionJob job) {
  const int sharing = job.heads / job.kv_heads;
  const auto groups = static_cast<int>(parts_of(sharing, kHeads));
  const int kv_head = static_cast<int>(blockIdx.y) / groups;
  const int skipped = static_cast<int>(blockIdx.y) % groups * kHeads;
  HeadGroup<kState> group{job, blockIdx.x, kv_head, kv_head * sharing + skipped, Smaller{}(sharing - skipped, kHeads)};
  const float* q = job.q + (group.token * job.heads + group.first_head) * job.head_size;
  for (int i = lane_index(); i < parts_of(job.room, 8 * kLoadsAtOnce) * 8 * kLoadsAtOnce; i += kLanes) {
    std::array<float, kHeads> column;
    PLANISH_UNROLL
    for (int head = 0; head < kHeads; ++head)
      column[head] = q[Smaller{}(head, group.heads - 1) * job.head_size + Smaller{}(i, job.head_size - 1)];
    group.for_each_head(
        [&](int head) { shared_memory<Queries>().by_head[head][i] = i < job.head_size ? column[head] : 0; });
  }
  group.for_each_head([&](int head) { group.peaks[head] = -INFINITY; });
  sync_block();

  const int64_t position = position_of(job, group.token);
  const int64_t first = Larger{}(first_visible(job, position), blockIdx.z * job.keys_in_split);
  const int64_t end = Smaller{}(position + 1, (blockIdx.z + 1) * job.keys_in_split);
  for (int64_t base = first / kLanes * kLanes; first < end && base < end; base += kLanes)
    group.take(position, base, static_cast<int>(Larger{}(first - base, int64_t{0})),
               static_cast<int>(Smaller{}(end - base, int64_t{kLanes})));
  group.write();
}

PLANISH_KERNEL(AttentionJob::kMaxHeadSize) merge_splits(AttentionJob job) {
  const int stride = job.room + 2;
  const float* partials = job.partials + int64_t{blockIdx.x} * job.splits * stride;
  float peak = -INFINITY;
  for (int split = lane_index(); split < job.splits; split += kLanes)
    peak = Larger{}(peak, partials[split * stride + job.room]);
  peak = join_lanes(peak, Larger{});
  if (thread_index() >= job.head_size) return;
  float total = 0;
  float sum = 0;
  for (const float* part = partials; part < partials + job.splits * stride; part += stride) {
    const float weight = weight_of(part[job.room], peak);
    total = fmaf(weight, part[job.room + 1], total);
    sum = fmaf(weight, part[thread_index()], sum);
  }
  job.out[int64_t{blockIdx.x} * job.head_size + thread_index()] = sum / total;
}

template <DType kState>
void start_attention(const Launcher& launcher, const AttentionJob& job) {
  start_on_warps(launcher, store_heads<kState>, job.tokens * job.kv_heads * 2, job);
  if (job.is_tiled) return enqueue_tiled(launcher, job);
  const int64_t groups = job.kv_heads * parts_of(job.heads / job.kv_heads, kHeads);
  start(launcher, attend_split<kState>, dim3(job.tokens, groups, job.splits), kLanes, job);
  if (job.splits > 1)
    start(launcher, merge_splits, job.tokens * job.heads, parts_of(job.head_size, kLanes) * kLanes, job);
}

}  // namespace

void enqueue(const Launcher& launcher, const AttentionJob& job) {
  if (job.state == DType::f32) return start_attention<DType::f32>(launcher, job);
  if (job.state == DType::f16) return start_attention<DType::f16>(launcher, job);
  start_attention<DType::i8>(launcher, job);
}

}  // namespace planish::cuda
