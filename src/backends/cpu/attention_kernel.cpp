// Attention over pages, in tiles, with a running softmax. Each KV head is read once for all its query heads.
// In a page the keys of a head are panels of 16 tokens, [head size][16], and its values are rows, one a token.
// In int8, the scales of the tokens follow each.

#include <cmath>
#include <cstring>
#include <numeric>

#include "backends/cpu/kernels.h"
#include "base/error.h"
#include "base/scratch.h"
#include "ops/attention.h"

namespace planish::cpu {
namespace {

constexpr int64_t kPageTokens = PagedAttention::kPageTokens;
constexpr int64_t kKeysPerStep = 4 * kPageTokens;
constexpr int64_t kScoreStride = kKeysPerStep + kPanelWidth;
constexpr int64_t kQueriesPerTile = 24;
// So few tokens leave threads idle, unless they share each one's keys. Each step of keys is weighed on its own and then
// merged in order, so a token's result depends neither on that nor on the other tokens of a call.
constexpr int64_t kMaxSplitTokens = 16;
constexpr int64_t kMaxSplitSteps = 1024;

struct TokenPlaces {
  const int64_t* positions;
  const int64_t* sequences;
  const int64_t* table;
  int64_t blocks;
  std::byte* pages;
};

class AttentionKernel final : public Kernel {
 public:
  AttentionKernel(const Node& node, const KernelContext& context)
      : isa_(context.isa),
        is_paged_(node.op.as<PagedAttention>() != nullptr),
        spec_(is_paged_ ? AttentionSpec(*node.op.as<PagedAttention>()) : AttentionSpec(*node.op.as<Attention>())),
        size_(*node.inputs[0]->shape()[2].known() / spec_.heads),
        padded_size_(round_up(size_, kPanelWidth)),
        element_bytes_(size_of(spec_.state)),
        group_(spec_.heads / spec_.kv_heads),
        tile_tokens_(std::max<int64_t>(1, kQueriesPerTile / group_)) {}

  std::string name() const override { return fmt::format("Attention {}", name_of(spec_.state)); }

  void run(const KernelCall& call) const override {
    const int64_t tokens = call.inputs[0].rows();
    Job job = Scratch::carve(call.scratch, [&](Scratch& scratch) { return lay_out(scratch, call); });
    if (!is_paged_) give_own_pages(job);

    // Whole panels of keys to a task, so that threads do not write to one cache line.
    call.threads.for_each(ceil_div(tokens, kPanelWidth), [&](int64_t task, int thread) {
      for (int64_t token = task * kPanelWidth; token < std::min(tokens, (task + 1) * kPanelWidth); ++token)
        store(job, token, thread);
    });
    const int64_t tiles = cut_into_tiles(job, tokens);
    const auto tile_at = [&](int64_t index) {
      const int64_t first = job.tile_starts[index % tiles];
      return Tile{first, (job.tile_starts[index % tiles + 1] - first) * group_, index / tiles};
    };
    const int64_t parts = parts_for(tokens, job.places.blocks);
    if (parts == 1)
      return call.threads.for_each(tiles * spec_.kv_heads, [&](int64_t task, int thread) {
        const Tile tile = tile_at(task);
        const auto [first, end] = steps_of(job, tile);
        for (int64_t step = first; step < end; ++step) {
          attend(job, tile, step, 2 * thread + (step > first), thread);
          if (step > first) merge(job, tile, 2 * thread, 2 * thread + 1);
        }
        write_out(job, tile, 2 * thread);
      });
    call.threads.for_each(tiles * spec_.kv_heads * parts, [&](int64_t task, int thread) {
      const Tile tile = tile_at(task / parts);
      if (const auto [first, end] = steps_of(job, tile); task % parts >= first && task % parts < end)
        attend(job, tile, task % parts, static_cast<int>(task), thread);
    });
    for_each_row(call.threads, tiles * spec_.kv_heads, parts * group_ * size_, [&](int64_t index, int) {
      const Tile tile = tile_at(index);
      const auto [first, end] = steps_of(job, tile);
      const auto slot = static_cast<int>(index * parts + first);
      for (int later = 1; later < end - first; ++later) merge(job, tile, slot, slot + later);
      write_out(job, tile, slot);
    });
  }

  Work work(const KernelCall& call) const override {
    Work total{.bytes = 2.0 * static_cast<double>(call.outputs[0].bytes())};
    const int64_t length = call.inputs[0].shape[1];
    const int64_t* positions = is_paged_ ? call.inputs[PagedAttention::kPositions].as<int64_t>() : nullptr;
    for (int64_t token = 0, tokens = call.inputs[0].rows(); token < tokens; ++token) {
      const int64_t position = positions ? positions[token] : token % length;
      const auto elements = static_cast<double>(2 * (position + 1 - spec_.first_visible(position)) * size_);
      total.float_operations += 2 * elements * static_cast<double>(spec_.heads);
      const bool is_last =
          token + 1 == tokens || (positions ? positions[token + 1] : (token + 1) % length) != position + 1;
      if (is_last) total.bytes += elements * static_cast<double>(spec_.kv_heads * element_bytes_);
    }
    return total;
  }

 private:
  struct Job {
    const KernelCall* call;
    TokenPlaces places;
    int64_t* own_indices;
    int64_t* tile_starts;
    Scratch::PerThread<float> queries, scores, mixed;
    Scratch::PerThread<SoftmaxState> states;
    Scratch::PerThread<std::byte> key;
  };

  /// The queries of some neighbouring tokens that share a KV head.
  struct Tile {
    int64_t token;
    int64_t rows;
    int64_t head;
  };

  int64_t parts_for(int64_t tokens, int64_t pages) const {
    const int64_t steps = ceil_div(pages * kPageTokens, kKeysPerStep);
    return is_paged_ && tokens <= kMaxSplitTokens && tokens * steps <= kMaxSplitSteps ? steps : 1;
  }

  int64_t part_bytes() const { return PagedAttention::page_part_size(size_, spec_.state) * element_bytes_; }

  Job lay_out(Scratch& scratch, const KernelCall& call) const {
    const int threads = call.threads.size();
    const int64_t tokens = call.inputs[0].rows();
    const int64_t queries = std::min(tile_tokens_, tokens) * group_;
    // Sums in the making belong to a thread or, where keys are split, to a task.
    const int64_t parts = is_paged_ ? parts_for(tokens, call.inputs[PagedAttention::kBlockTable].columns()) : 1;
    const int slots = parts > 1 ? static_cast<int>(tokens * spec_.kv_heads * parts) : 2 * threads;
    Job job{.call = &call,
            .tile_starts = scratch.take<int64_t>(tokens + 1),
            .queries = scratch.take_each<float>(threads, queries * size_),
            .scores = scratch.take_each<float>(threads, queries * kScoreStride),
            .mixed = scratch.take_each<float>(slots, queries * padded_size_),
            .states = scratch.take_each<SoftmaxState>(slots, queries),
            .key = scratch.take_each<std::byte>(threads, size_ * element_bytes_)};
    if (is_paged_) {
      const TensorView& table = call.inputs[PagedAttention::kBlockTable];
      job.places = {call.inputs[PagedAttention::kPositions].as<int64_t>(),
                    call.inputs[PagedAttention::kSequences].as<int64_t>(), table.as<int64_t>(), table.columns(),
                    call.inputs[PagedAttention::kPages].as<std::byte>()};
    } else {
      job.places.blocks = ceil_div(call.inputs[0].shape[1], kPageTokens);
      const int64_t pages = call.inputs[0].shape[0] * job.places.blocks;
      job.own_indices = scratch.take<int64_t>(2 * tokens + pages);
      job.places.pages = scratch.take<std::byte>(pages * spec_.kv_heads * 2 * part_bytes());
    }
    return job;
  }

  // Without a cache, each row of the batch is a sequence on pages in the scratch memory.
  void give_own_pages(Job& job) const {
    const int64_t tokens = job.call->inputs[0].rows();
    const int64_t length = job.call->inputs[0].shape[1];
    const int64_t pages = tokens / length * job.places.blocks;
    int64_t* indices = job.own_indices;
    for (int64_t token = 0; token < tokens; ++token) {
      indices[token] = token % length;
      indices[tokens + token] = token / length;
    }
    std::iota(indices + 2 * tokens, indices + 2 * tokens + pages, 0);
    job.places = {indices, indices + tokens, indices + 2 * tokens, job.places.blocks, job.places.pages};
  }

  // A tile is a run of tokens that follow each other in one sequence.
  int64_t cut_into_tiles(const Job& job, int64_t tokens) const {
    const TokenPlaces& places = job.places;
    int64_t tiles = 0;
    for (int64_t token = 0; token < tokens; ++token) {
      const bool continues = token > 0 && token - job.tile_starts[tiles - 1] < tile_tokens_ &&
                             places.sequences[token] == places.sequences[token - 1] &&
                             places.positions[token] == places.positions[token - 1] + 1;
      if (!continues) job.tile_starts[tiles++] = token;
    }
    job.tile_starts[tiles] = tokens;
    return tiles;
  }

  std::byte* part(const TokenPlaces& places, int64_t token, int64_t position, int64_t head, int which) const {
    const int64_t page = places.table[places.sequences[token] * places.blocks + position / kPageTokens];
    return places.pages + ((page * spec_.kv_heads + head) * 2 + which) * part_bytes();
  }
  std::byte* key_panel(const TokenPlaces& places, int64_t token, int64_t position, int64_t head) const {
    const int64_t panel = position % kPageTokens / kPanelWidth;
    return part(places, token, position, head, 0) + panel * kPanelWidth * size_ * element_bytes_;
  }
  std::byte* value_row(const TokenPlaces& places, int64_t token, int64_t position, int64_t head) const {
    return part(places, token, position, head, 1) + position % kPageTokens * padded_size_ * element_bytes_;
  }

  float* scale_at(const TokenPlaces& places, int64_t token, int64_t position, int64_t head, int which) const {
    std::byte* first = part(places, token, position, head, which) + kPageTokens * padded_size_;
    return reinterpret_cast<float*>(first) + position % kPageTokens;
  }

  void to_state(const Job& job, int64_t token, int64_t head, int which, std::byte* to) const {
    const float* from = job.call->inputs[1 + which].as<float>() + (token * spec_.kv_heads + head) * size_;
    if (spec_.state == DType::f16)
      isa_.to_half(from, size_, reinterpret_cast<Half*>(to));
    else if (spec_.state == DType::i8)
      *scale_at(job.places, token, job.places.positions[token], head, which) =
          PagedAttention::round_head({from, from + size_}, reinterpret_cast<int8_t*>(to));
    else
      std::memcpy(to, from, size_ * sizeof(float));
  }

  template <size_t kBytes>
  void scatter_key(const std::byte* key, std::byte* lane) const {
    for (int64_t i = 0, size = size_; i < size; ++i)
      std::memcpy(lane + i * kPanelWidth * kBytes, key + i * kBytes, kBytes);
  }

  void store(const Job& job, int64_t token, int thread) const {
    const int64_t position = job.places.positions[token];
    for (int64_t head = 0; head < spec_.kv_heads; ++head) {
      to_state(job, token, head, 1, value_row(job.places, token, position, head));
      to_state(job, token, head, 0, job.key[thread]);
      std::byte* lane = key_panel(job.places, token, position, head) + position % kPanelWidth * element_bytes_;
      if (element_bytes_ == 1)
        scatter_key<1>(job.key[thread], lane);
      else if (element_bytes_ == 2)
        scatter_key<2>(job.key[thread], lane);
      else
        scatter_key<4>(job.key[thread], lane);
    }
  }

  int64_t offset_of(const Tile& tile, int64_t row) const {
    return ((tile.token + row / group_) * spec_.heads + tile.head * group_ + row % group_) * size_;
  }

  int64_t first_key_of(const Job& job, const Tile& tile) const {
    return spec_.first_visible(job.places.positions[tile.token]) / kPanelWidth * kPanelWidth;
  }
  int64_t end_key_of(const Job& job, const Tile& tile) const {
    return job.places.positions[tile.token] + tile.rows / group_;
  }
  std::pair<int64_t, int64_t> steps_of(const Job& job, const Tile& tile) const {
    return {first_key_of(job, tile) / kKeysPerStep, ceil_div(end_key_of(job, tile), kKeysPerStep)};
  }

  void attend(const Job& job, const Tile& tile, int64_t step, int slot, int thread) const {
    const float scale = spec_.score_cap > 0 ? spec_.scale / spec_.score_cap : spec_.scale;
    for (int64_t row = 0; row < tile.rows; ++row)
      isa_.scale_by(job.call->inputs[0].as<float>() + offset_of(tile, row), scale, nullptr, size_,
                    job.queries[thread] + row * size_);
    std::fill_n(job.mixed[slot], tile.rows * padded_size_, 0.0F);
    attend_step(job, tile, std::max(first_key_of(job, tile), step * kKeysPerStep),
                std::min(end_key_of(job, tile), (step + 1) * kKeysPerStep), slot, thread);
  }

  void merge(const Job& job, const Tile& tile, int slot, int other) const {
    for (int64_t row = 0; row < tile.rows; ++row) {
      SoftmaxState& own = job.states[slot][row];
      SoftmaxState lower = job.states[other][row];
      float* const merged = job.mixed[slot] + row * padded_size_;
      const float* of_higher = merged;
      const float* of_lower = job.mixed[other] + row * padded_size_;
      if (lower.peak > own.peak) {
        std::swap(own, lower);
        std::swap(of_higher, of_lower);
      }
      const float share = std::exp(lower.peak - own.peak);
      own.total += share * lower.total;
      isa_.scale_by(of_lower, share, of_higher, padded_size_, merged);
    }
  }

  void write_out(const Job& job, const Tile& tile, int slot) const {
    for (int64_t row = 0; row < tile.rows; ++row)
      isa_.scale_by(job.mixed[slot] + row * padded_size_, 1 / job.states[slot][row].total, nullptr, size_,
                    job.call->outputs[0].as<float>() + offset_of(tile, row));
  }

  // The keys or the values of the page that holds `key`, if the tile sees it.
  Lookahead page_of(const Job& job, const Tile& tile, int64_t key, int which) const {
    if (key >= end_key_of(job, tile)) return {};
    return {reinterpret_cast<const uint8_t*>(part(job.places, tile.token, key, tile.head, which)), part_bytes()};
  }

  void attend_step(const Job& job, const Tile& tile, int64_t first_key, int64_t end_key, int slot, int thread) const {
    const auto [token, rows, head] = tile;
    const FloatRows scores{job.scores[thread], kScoreStride};
    const FloatRows mixed{job.mixed[slot], padded_size_};
    for (int64_t key = first_key, next = 0; key < end_key; key = next) {
      next = std::min(end_key, round_up(key + 1, kPageTokens));
      isa_.multiply_panel({.a = job.queries[thread],
                           .a_row = size_,
                           .b = key_panel(job.places, token, key, head),
                           .rows = rows,
                           .depth = size_,
                           .c = scores.from(0, key - first_key),
                           .b_type = spec_.state,
                           .panels = ceil_div(next - key, kPanelWidth),
                           .b_panel = kPanelWidth * size_,
                           .ahead = next < end_key ? page_of(job, tile, next, 0) : page_of(job, tile, first_key, 1)});
    }

    apply_scales(job, tile, first_key, end_key, 0, scores);

    // Lanes past the last key hold whatever the page held before, so scores are overwritten, not offset.
    const int64_t count = round_up(end_key - first_key, kPanelWidth);
    const auto column = [&](int64_t key) { return std::clamp<int64_t>(key - first_key, 0, count); };
    for (int64_t row = 0; row < rows; ++row) {
      const int64_t position = job.places.positions[token + row / group_];
      if (spec_.score_cap > 0) cap_scores(scores.row(row), count);
      if (const TensorView& bias = job.call->inputs.back(); bias.data) {
        const float* by_distance = bias.as<float>() + (head * group_ + row % group_) * bias.columns();
        for (int64_t i = 0, end = column(position + 1), last = bias.columns() - 1; i < end; ++i)
          scores.row(row)[i] += by_distance[std::min(position - first_key - i, last)];
      }
      std::fill_n(scores.row(row), column(spec_.first_visible(position)), -INFINITY);
      std::fill(scores.row(row) + column(position + 1), scores.row(row) + count, -INFINITY);
      job.states[slot][row] = isa_.softmax_step(scores.row(row), count, kAttentionReach);
    }
    apply_scales(job, tile, first_key, end_key, 1, scores);

    for (int64_t key = first_key, next = 0; key < end_key; key = next) {
      next = std::min(end_key, round_up(key + 1, kPageTokens));
      isa_.multiply_panel({.a = scores.data + (key - first_key),
                           .a_row = kScoreStride,
                           .b = value_row(job.places, token, key, head),
                           .rows = rows,
                           .depth = next - key,
                           .c = mixed,
                           .accumulate = true,
                           .b_step = padded_size_,
                           .b_type = spec_.state,
                           .panels = padded_size_ / kPanelWidth,
                           .ahead = page_of(job, tile, next, next < end_key ? 1 : 0)});
    }
  }

  // The scales of int8 keys go on their scores, and those of the values on their weights.
  void apply_scales(const Job& job, const Tile& tile, int64_t first_key, int64_t end_key, int which,
                    FloatRows scores) const {
    if (spec_.state != DType::i8) return;
    for (int64_t key = first_key, next = 0; key < end_key; key = next) {
      next = std::min(end_key, round_up(key + 1, kPageTokens));
      const FloatRows part = scores.from(0, key - first_key);
      isa_.finish(part, tile.rows, next - key, {.scales = scale_at(job.places, tile.token, key, tile.head, which)},
                  part);
    }
  }

  // The queries were divided by the cap.
  void cap_scores(float* scores, int64_t count) const {
    isa_.apply_curve(Curve::tanh, scores, count, scores);
    isa_.scale_by(scores, spec_.score_cap, nullptr, count, scores);
  }

  const Isa& isa_;
  bool is_paged_;
  AttentionSpec spec_;
  int64_t size_;
  int64_t padded_size_;
  int64_t element_bytes_;
  int64_t group_;
  int64_t tile_tokens_;
};

}  // namespace

std::vector<KernelEntry> attention_kernels() {
  return {{Attention::kName, construct<AttentionKernel>}, {PagedAttention::kName, construct<AttentionKernel>}};
}

}  // namespace planish::cpu
