// Attention over pages, in tiles, with a running softmax. Each KV head is read once for all its query heads.
// In a page the keys of a head are panels of 16 tokens, [head size][16], and its values are rows, one a token.

#include <cfloat>
#include <cmath>
#include <cstring>
#include <numeric>

#include "backends/cpu/kernels.h"
#include "backends/cpu/scratch.h"
#include "base/error.h"
#include "ops/attention.h"

namespace planish::cpu {
namespace {

constexpr int64_t kPageTokens = PagedAttention::kPageTokens;
constexpr int64_t kKeysPerStep = 4 * kPageTokens;
constexpr int64_t kScoreStride = kKeysPerStep + kPanelWidth;
constexpr int64_t kQueriesPerTile = 24;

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
    call.threads.for_each(tiles * spec_.kv_heads, [&](int64_t task, int thread) {
      attend(job, job.tile_starts[task % tiles], job.tile_starts[task % tiles + 1], task / tiles, thread);
    });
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

  int64_t part_bytes() const { return PagedAttention::page_part_size(size_) * element_bytes_; }

  Job lay_out(Scratch& scratch, const KernelCall& call) const {
    const int threads = call.threads.size();
    const int64_t tokens = call.inputs[0].rows();
    const int64_t queries = tile_tokens_ * group_;
    Job job{.call = &call,
            .tile_starts = scratch.take<int64_t>(tokens + 1),
            .queries = scratch.take_each<float>(threads, queries * size_),
            .scores = scratch.take_each<float>(threads, queries * kScoreStride),
            .mixed = scratch.take_each<float>(threads, queries * padded_size_),
            .states = scratch.take_each<SoftmaxState>(threads, queries),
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

  void to_state(const float* from, std::byte* to) const {
    if (spec_.state == DType::f16)
      isa_.to_half(from, size_, reinterpret_cast<Half*>(to));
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
      const int64_t offset = (token * spec_.kv_heads + head) * size_;
      to_state(job.call->inputs[2].as<float>() + offset, value_row(job.places, token, position, head));
      to_state(job.call->inputs[1].as<float>() + offset, job.key[thread]);
      std::byte* lane = key_panel(job.places, token, position, head) + position % kPanelWidth * element_bytes_;
      if (element_bytes_ == 2)
        scatter_key<2>(job.key[thread], lane);
      else
        scatter_key<4>(job.key[thread], lane);
    }
  }

  void attend(const Job& job, int64_t first_token, int64_t end_token, int64_t head, int thread) const {
    const int64_t rows = (end_token - first_token) * group_;
    const auto offset_of = [&](int64_t row) {
      return ((first_token + row / group_) * spec_.heads + head * group_ + row % group_) * size_;
    };
    const FloatRows mixed{job.mixed[thread], padded_size_};
    const float scale = spec_.score_cap > 0 ? spec_.scale / spec_.score_cap : spec_.scale;
    for (int64_t row = 0; row < rows; ++row) {
      scale_into(job.call->inputs[0].as<float>() + offset_of(row), scale, job.queries[thread] + row * size_);
      job.states[thread][row] = {-FLT_MAX, 0};
    }
    std::fill_n(mixed.data, rows * padded_size_, 0.0F);

    const int64_t first_key = spec_.first_visible(job.places.positions[first_token]) / kPanelWidth * kPanelWidth;
    const int64_t end_key = job.places.positions[end_token - 1] + 1;
    for (int64_t key = first_key; key < end_key; key += kKeysPerStep)
      attend_step(job, first_token, rows, head, key, std::min(end_key, key + kKeysPerStep), thread);

    for (int64_t row = 0; row < rows; ++row)
      scale_into(mixed.row(row), 1 / job.states[thread][row].total, job.call->outputs[0].as<float>() + offset_of(row));
  }

  void attend_step(const Job& job, int64_t token, int64_t rows, int64_t head, int64_t first_key, int64_t end_key,
                   int thread) const {
    const FloatRows scores{job.scores[thread], kScoreStride};
    const FloatRows mixed{job.mixed[thread], padded_size_};
    for (int64_t key = first_key; key < end_key; key += kPanelWidth)
      isa_.multiply_panel({.a = job.queries[thread],
                           .a_row = size_,
                           .b = key_panel(job.places, token, key, head),
                           .rows = rows,
                           .depth = size_,
                           .c = scores.from(0, key - first_key),
                           .b_type = spec_.state});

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
      isa_.softmax_step(scores.row(row), count, job.states[thread][row], mixed.row(row), padded_size_);
    }

    for (int64_t key = first_key, next = 0; key < end_key; key = next) {
      next = std::min(end_key, round_up(key + 1, kPageTokens));
      const std::byte* values = value_row(job.places, token, key, head);
      for (int64_t start = 0; start < padded_size_; start += kPanelWidth)
        isa_.multiply_panel({.a = scores.data + (key - first_key),
                             .a_row = kScoreStride,
                             .b = values + start * element_bytes_,
                             .rows = rows,
                             .depth = next - key,
                             .c = mixed.from(0, start),
                             .accumulate = true,
                             .b_step = padded_size_,
                             .b_type = spec_.state});
    }
  }

  // The queries were divided by the cap.
  void cap_scores(float* scores, int64_t count) const {
    isa_.apply_curve(Curve::tanh, scores, count, scores);
    for (int64_t i = 0; i < count; ++i) scores[i] *= spec_.score_cap;
  }

  void scale_into(const float* from, float factor, float* to) const {
    for (int64_t i = 0, size = size_; i < size; ++i) to[i] = from[i] * factor;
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
