// Attention for prompts. A block takes 64 tokens of one head over tiles of keys in shared memory, with a running
// softmax. Queries and weights are rounded to f16, as keys and values are; sums are f32.

#include "backends/cuda/plugin/kernels/pages.h"

namespace planish::cuda {
namespace {

constexpr int kTileThreads = 4 * kLanes;
constexpr int kTileTokens = 64;
/// The registers hold the results for no more of a head. Blocks along z take the rest.
constexpr int kMostMixed = 128;

template <int kSize>
struct alignas(16) KeyTile {
  static constexpr int kCount = kSize > (kCopiesNeedRegisters ? 64 : 128) ? 32 : 64;
  /// The spare elements put the eight rows of a fragment in different banks.
  std::array<std::array<std::array<uint16_t, kSize + 8>, kCount>, 2> parts;
};

struct TileTokens {
  std::array<int64_t, kTileTokens> sequences;
  std::array<int, kTileTokens> positions;
};

template <int kSize, DType kState>
PLANISH_DEVICE void start_tile(const AttentionJob& job, Part part, int64_t sequence, int base, int last) {
  auto& tile = shared_memory<KeyTile<kSize>>().parts[part];
  const PagePart<kState> page(job, sequence, base, static_cast<int>(blockIdx.y) / (job.heads / job.kv_heads), part);
  PLANISH_UNROLL_TWICE  // all the addresses at once would not fit in the registers
      for (int round = 0; round < KeyTile<kSize>::kCount * kSize / 8 / kTileThreads; ++round) {
    const int index = round * kTileThreads + thread_index();
    const int key = index / (kSize / 8);
    const int element = index % (kSize / 8) * 8;
    const int slot = base % AttentionJob::kPageTokens + key;
    const bool exists = base + key <= last && element < job.room;
    if constexpr (kState == DType::f16)
      start_copy(&tile[key][element], exists ? page.at(slot, element) : page.start, exists);
    else
      store_eight(&tile[key][element], DType::f16, 0, exists ? page.template read<8>(slot, element) : Eight{});
  }
}

/// A warp's 16 queries. Lane 4g + t holds parts of the rows g and g + 8.
template <int kSize>
struct QueryRows {
  static constexpr int kCount = KeyTile<kSize>::kCount;
  static constexpr int kMixed = std::min(kSize, kMostMixed);
  using Scores = std::array<std::array<float, 4>, kCount / 8>;

  const AttentionJob& job;
  std::array<int, 2> positions;  ///< -1 for a row that takes no part.
  std::array<int64_t, 2> starts;
  std::array<std::array<uint32_t, 4>, kSize / 16> queries;
  std::array<std::array<float, 4>, kMixed / 8> mixed{};
  std::array<float, 2> peaks{-INFINITY, -INFINITY};
  std::array<float, 2> totals{};  ///< Of this lane's keys.

  static PLANISH_DEVICE int first_mixed() { return kSize > kMixed ? static_cast<int>(blockIdx.z) * kMixed : 0; }

  PLANISH_DEVICE void load_queries() {
    PLANISH_UNROLL
    for (int index = 0; index < kSize / 4; ++index) {
      const int row = index % 2;
      const int element = index / 2 * 8 + lane_index() % 4 * 2;
      const bool exists = positions[row] >= 0 && element < job.head_size;
      const auto pair = load_floats<2>(job.q + (exists ? starts[row] + element : 0));
      queries[index / 4][index % 4] = exists ? f16_pair(pair[0], pair[1]) : 0;
    }
  }

  PLANISH_DEVICE Scores products() const {
    const auto& keys = shared_memory<KeyTile<kSize>>().parts[kKeys];
    Scores scores{};
    PLANISH_UNROLL
    for (int eight = 0; eight < kCount / 8; ++eight) {
      PLANISH_UNROLL
      for (int depth = 0; depth < kSize / 16; depth += 2) {
        const auto key = load_fragments<false>(&keys[8 * eight + lane_index() % 8][16 * depth + lane_index() / 8 * 8]);
        multiply_fragments<false>(scores[eight], queries[depth], key[0], key[1]);
        multiply_fragments<false>(scores[eight], queries[depth + 1], key[2], key[3]);
      }
    }
    return scores;
  }

  PLANISH_DEVICE void turn_into_weights(Scores& scores, int base) {
    constexpr float kLog2E = 1.44269504F;  // scores count powers of two
    const bool is_plain = job.score_cap == 0 && !job.distance_bias;
    const int reach = job.window > 0 && job.window < INT32_MAX ? static_cast<int>(job.window) : INT32_MAX;
    PLANISH_UNROLL
    for (int row = 0; row < 2; ++row) {
      const auto each = [&](const auto& body) {
        PLANISH_UNROLL
        for (int i = 0; i < kCount / 4; ++i)
          body(scores[i / 2][2 * row + i % 2], positions[row] - (base + i / 2 * 8 + lane_index() % 4 * 2 + i % 2));
      };
      if (is_plain)
        each([&](float& score, int) { score *= job.scale * kLog2E; });
      else
        each([&](float& score, int distance) {
          score = score_of(job, score, blockIdx.y, Larger{}(distance, 0)) * kLog2E;
        });
      if (positions[row] - base < kCount - 1 || positions[row] - base >= reach)
        each([&](float& score, int distance) { score = distance < 0 || distance >= reach ? -INFINITY : score; });
      float peak = peaks[row];
      each([&](float score, int) { peak = fmaxf(peak, score); });  // a NaN stays in its weight
      peak = join_lanes<4>(peak, Larger{});
      const float level = peak == -INFINITY ? 0 : peak;
      const float fade = exp2f(peaks[row] - level);
      peaks[row] = peak;
      totals[row] *= fade;
      each([&](float& score, int) { totals[row] += score = exp2f(score - level); });
      PLANISH_UNROLL
      for (int i = 0; i < kMixed / 4; ++i) mixed[i / 2][2 * row + i % 2] *= fade;
    }
  }

  PLANISH_DEVICE void mix(const Scores& weights) {
    const auto& values = shared_memory<KeyTile<kSize>>().parts[kValues];
    PLANISH_UNROLL
    for (int sixteen = 0; sixteen < kCount / 16; ++sixteen) {
      const auto& [first, second] = std::array{weights[2 * sixteen], weights[2 * sixteen + 1]};
      const std::array fragment{f16_pair(first[0], first[1]), f16_pair(first[2], first[3]),
                                f16_pair(second[0], second[1]), f16_pair(second[2], second[3])};
      PLANISH_UNROLL
      for (int eight = 0; eight < kMixed / 8; eight += 2) {
        const int element = first_mixed() + 8 * (eight + lane_index() / 16);
        const auto value = load_fragments<true>(&values[16 * sixteen + lane_index() % 16][element]);
        multiply_fragments<false>(mixed[eight], fragment, value[0], value[1]);
        multiply_fragments<false>(mixed[eight + 1], fragment, value[2], value[3]);
      }
    }
  }

  PLANISH_DEVICE void write() const {
    PLANISH_UNROLL
    for (int row = 0; row < 2; ++row) {
      const float inverse = 1 / join_lanes<4>(totals[row], Sum{});
      PLANISH_UNROLL
      for (int i = 0; i < kMixed / 4; ++i) {
        const int element = first_mixed() + i / 2 * 8 + lane_index() % 4 * 2 + i % 2;
        if (positions[row] >= 0 && element < job.head_size)
          job.out[starts[row] + element] = mixed[i / 2][2 * row + i % 2] * inverse;
      }
    }
  }
};

template <int kSize, DType kState>
PLANISH_KERNEL(kTileThreads, 1)
attend_tile(AttentionJob job) {
  constexpr int kCount = KeyTile<kSize>::kCount;
  const int64_t first_token = int64_t{gridDim.x - 1 - blockIdx.x} * kTileTokens;  // the longest work starts first
  const auto count = static_cast<int>(Smaller{}(job.tokens - first_token, int64_t{kTileTokens}));
  TileTokens& tokens = shared_memory<TileTokens>();
  if (thread_index() < count) {
    tokens.sequences[thread_index()] = sequence_of(job, first_token + thread_index());
    tokens.positions[thread_index()] = static_cast<int>(position_of(job, first_token + thread_index()));
  }
  sync_block();

  // Each run of one sequence has its own pass, so that nothing of one, not even a NaN, reaches another.
  for (int first = 0, end = 0; first < count; first = end) {
    int lowest = INT32_MAX;
    int highest = 0;
    for (; end < count && tokens.sequences[end] == tokens.sequences[first]; ++end) {
      lowest = Smaller{}(lowest, tokens.positions[end]);
      highest = Larger{}(highest, tokens.positions[end]);
    }
    QueryRows<kSize> rows{job};
    PLANISH_UNROLL
    for (int row = 0; row < 2; ++row) {
      const int token = 16 * warp_index() + 8 * row + lane_index() / 4;
      rows.positions[row] = token >= first && token < end ? tokens.positions[token] : -1;
      rows.starts[row] = ((first_token + token) * job.heads + blockIdx.y) * job.head_size;
    }
    rows.load_queries();
    // Values arrive while keys are multiplied, and the next keys while values are.
    const int64_t sequence = tokens.sequences[first];
    int base = static_cast<int>(first_visible(job, lowest)) / kCount * kCount;
    start_tile<kSize, kState>(job, kKeys, sequence, base, highest);
    for (; base <= highest; base += kCount) {
      finish_copies();
      sync_block();
      start_tile<kSize, kState>(job, kValues, sequence, base, highest);
      auto scores = rows.products();
      rows.turn_into_weights(scores, base);
      finish_copies();
      sync_block();
      if (base + kCount <= highest) start_tile<kSize, kState>(job, kKeys, sequence, base + kCount, highest);
      rows.mix(scores);
    }
    rows.write();
  }
}

template <int kSize>
void start_tiles(const Launcher& launcher, const AttentionJob& job) {
  start(launcher, job.state == DType::f16 ? attend_tile<kSize, DType::f16> : attend_tile<kSize, DType::i8>,
        dim3(parts_of(job.tokens, kTileTokens), job.heads, parts_of(kSize, kMostMixed)), kTileThreads, job);
}

}  // namespace

void enqueue_tiled(const Launcher& launcher, const AttentionJob& job) {
  if (job.room <= 64) return start_tiles<64>(launcher, job);
  if (job.room <= 128) return start_tiles<128>(launcher, job);
  start_tiles<256>(launcher, job);
}

}  // namespace planish::cuda
