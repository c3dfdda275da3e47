// Attention over keys and values in the caller's rows. A task holds all the scores of some queries that share a KV
// head.

#include "backends/cpu/kernels.h"
#include "base/scratch.h"
#include "ops/ragged_attention.h"

namespace planish::cpu {
namespace {

class RaggedKernel final : public Kernel {
 public:
  RaggedKernel(const Node& node, const KernelContext& context)
      : isa_(context.isa),
        op_(*node.op.as<RaggedAttention>()),
        heads_(*node.inputs[0]->shape()[1].known()),
        size_(*node.inputs[0]->shape()[2].known()),
        group_(heads_ / op_.kv_heads),
        tile_queries_(std::max<int64_t>(1, kLinesInTile / group_)),
        padded_values_(round_up(op_.value_size, kPanelWidth)) {}

  std::string name() const override { return std::string(RaggedAttention::kName); }

  void run(const KernelCall& call) const override {
    const std::span spans(call.inputs[RaggedAttention::kSpans].as<QuerySpan>(),
                          call.inputs[RaggedAttention::kSpans].rows());
    int64_t tiles = 0;
    int64_t covered = 0;
    int64_t most_queries = 0;
    int64_t most_keys = 0;
    for (const QuerySpan& span : spans) {
      tiles += ceil_div(span.queries, tile_queries_);
      covered += span.queries;
      most_queries = std::max(most_queries, std::min(span.queries, tile_queries_));
      most_keys = std::max(most_keys, op_.window ? std::min(span.keys, op_.window + tile_queries_) : span.keys);
    }
    if (covered < call.inputs[0].shape[0]) std::fill_n(call.outputs[0].as<float>(), call.outputs[0].size(), 0.0F);

    const Job job = Scratch::carve(call.scratch, [&](Scratch& scratch) {
      const int threads = call.threads.size();
      const int64_t lines = most_queries * group_;
      const int64_t stride = round_up(most_keys, kPanelWidth) + kPanelWidth;
      return Job{
          call.inputs,
          call.outputs[0].as<float>(),
          stride,
          scratch.take<TileStart>(tiles),
          scratch.take_each<float>(threads, lines * size_),
          scratch.take_each<float>(threads, lines * stride),
          scratch.take_each<float>(threads, lines * padded_values_),
          scratch.take_each<float>(threads, lines),
          scratch.take_each<float>(threads, std::max({stride, kPanelWidth * size_, kKeysAtOnce * padded_values_}))};
    });
    for (TileStart* next = job.starts; const QuerySpan& span : spans)
      for (int64_t first = 0; first < span.queries; first += tile_queries_) *next++ = {&span, first};
    call.threads.for_each(tiles * op_.kv_heads, [&](int64_t task, int thread) {
      const auto [span, first] = job.starts[task % tiles];
      const int64_t queries = std::min(tile_queries_, span->queries - first);
      attend(job, {*span, first, queries * group_, task / tiles, op_.first_key(span->position + first),
                   op_.end_key(span->position + first + queries - 1, span->keys), thread});
    });
  }

 private:
  /// A line is one head of one query.
  static constexpr int64_t kLinesInTile = 48;
  /// More lines share a transposed panel of keys.
  static constexpr int64_t kMostDottedLines = 3;
  static constexpr int64_t kKeysAtOnce = 64;

  struct TileStart {
    const QuerySpan* span;
    int64_t query;
  };
  struct Job {
    Views in;
    float* out;
    int64_t score_stride;
    TileStart* starts;
    Scratch::PerThread<float> queries, scores, mixed, totals, spare;
  };
  struct Tile {
    const QuerySpan& span;
    int64_t query;
    int64_t lines;
    int64_t kv_head;
    int64_t first_key;
    int64_t end_key;
    int thread;
  };

  int64_t head_of(const Tile& tile, int64_t line) const { return tile.kv_head * group_ + line % group_; }
  int64_t place_of(const Tile& tile, int64_t line) const {
    return (tile.span.first_query + tile.query + line / group_) * heads_ + head_of(tile, line);
  }

  /// Calls `body(column of the scores, row, count)` on stretches of evenly spaced keys.
  template <class Body>
  void for_each_stretch_of_keys(const Job& job, const Tile& tile, int64_t longest, const Body& body) const {
    const KeyRun* runs = job.in[RaggedAttention::kRuns].as<KeyRun>() + tile.span.first_run;
    const KeyRun* run = &last_starting_by(tile.first_key, runs, tile.span.runs, &KeyRun::key);
    for (int64_t key = tile.first_key; key < tile.end_key; ++run) {
      const int64_t end = run + 1 < runs + tile.span.runs ? std::min(tile.end_key, run[1].key) : tile.end_key;
      for (int64_t count = 0; key < end; key += count) {
        count = std::min(longest, end - key);
        body(key - tile.first_key, run->row + (key - run->key) * op_.key_step + tile.kv_head * op_.head_step, count);
      }
    }
  }

  void find_products(const Job& job, const Tile& tile, FloatRows scores) const {
    const FloatRows queries{job.queries[tile.thread], size_};
    for (int64_t line = 0; line < tile.lines; ++line)
      isa_.scale_by(job.in[0].as<float>() + place_of(tile, line) * size_, op_.scale, nullptr, size_, queries.row(line));
    const float* biases = job.in[RaggedAttention::kKeyBiases].as<float>();
    for_each_stretch_of_keys(job, tile, kPanelWidth, [&](int64_t column, int64_t row, int64_t count) {
      const FloatWeightRows keys{RaggedAttention::row_of(job.in, 0, row), job.in[RaggedAttention::kKeys].dtype, count,
                                 op_.key_step * size_, size_};
      if (tile.lines <= kMostDottedLines) {
        for (int64_t line = 0; line < tile.lines; ++line)
          isa_.dot_float_rows(keys, queries.row(line), scores.row(line) + column);
      } else {
        isa_.pack_float_panel(keys, {job.spare[tile.thread], kPanelWidth});
        isa_.multiply_panel({queries.data, size_, job.spare[tile.thread], tile.lines, size_, scores.from(0, column)});
      }
      for (int64_t line = 0; biases && line < tile.lines; ++line)
        for (int64_t i = 0; i < count; ++i) scores.row(line)[column + i] += biases[row + i * op_.key_step] * op_.scale;
    });
  }

  void add_biases(const Job& job, const Tile& tile, int64_t line, std::span<float> scores, int64_t first_key) const {
    const int64_t query = tile.query + line / group_;
    const int64_t count = std::ssize(scores);
    if (const Bounds bounds{op_.lowest_score, op_.highest_score}; bounds != Bounds{})
      isa_.finish({scores.data()}, 1, count, {.bounds = bounds}, {scores.data()});
    if (const float* slopes = job.in[RaggedAttention::kSlopes].as<float>()) {
      for (int64_t key = first_key; float& score : scores) {
        const auto distance =
            static_cast<float>(op_.slope == RaggedSettings::kByKey ? key : tile.span.position + query - key);
        score += slopes[head_of(tile, line)] *
                 (op_.slope == RaggedSettings::kByRootOfDistance ? std::sqrt(distance) : distance);
        ++key;
      }
    }
    const TensorView& mask = job.in[RaggedAttention::kMask];
    if (!mask.data) return;
    const int64_t first =
        tile.span.mask + head_of(tile, line) * op_.mask_head_step + query * op_.mask_query_step + first_key;
    float* entries = job.spare[tile.thread];
    convert_elements(mask.as<std::byte>() + first * size_of(mask.dtype), mask.dtype, entries, DType::f32, count);
    if (!op_.mask_hides) return isa_.scale_shift(scores.data(), nullptr, entries, count, scores.data());
    for (float& score : scores) score = *entries++ != 0 ? -INFINITY : score;
  }

  /// Leaves the softmax's numerators, and gives their sum.
  float weigh(const Job& job, const Tile& tile, int64_t line, float* scores) const {
    const int64_t position = tile.span.position + tile.query + line / group_;
    const int64_t padded = round_up(tile.end_key - tile.first_key, kPanelWidth);
    const int64_t first = std::clamp<int64_t>(op_.first_key(position) - tile.first_key, 0, padded);
    const int64_t end = std::max(first, op_.end_key(position, tile.span.keys) - tile.first_key);
    add_biases(job, tile, line, {scores + first, scores + end}, tile.first_key + first);
    std::fill_n(scores, first, -INFINITY);
    std::fill(scores + end, scores + padded, -INFINITY);
    const SoftmaxState state = isa_.softmax_step(scores, padded, kAttentionReach);
    if (const float* steps = job.in[RaggedAttention::kWeightSteps].as<float>())
      isa_.round_to_grid(scores, {127, false, steps[head_of(tile, line)], 0}, padded, scores);
    return state.total;
  }

  void mix_values(const Job& job, const Tile& tile, ConstRows weights, FloatRows mixed) const {
    const TensorView& values = job.in[RaggedAttention::kValues];
    for_each_stretch_of_keys(job, tile, kKeysAtOnce, [&](int64_t column, int64_t row, int64_t count) {
      PanelProduct product{.a = weights.data + column,
                           .a_row = weights.stride,
                           .b = RaggedAttention::row_of(job.in, 1, row),
                           .rows = tile.lines,
                           .depth = count,
                           .c = mixed,
                           .accumulate = true,
                           .b_step = op_.key_step * values.columns(),
                           .b_type = values.dtype,
                           .panels = padded_values_ / kPanelWidth};
      if (padded_values_ > values.columns()) {  // whole panels would reach past the last row
        const FloatRows staged{job.spare[tile.thread], padded_values_};
        for (int64_t i = 0; i < count; ++i) {
          convert_elements(RaggedAttention::row_of(job.in, 1, row + i * op_.key_step), values.dtype, staged.row(i),
                           DType::f32, op_.value_size);
          std::fill(staged.row(i) + op_.value_size, staged.row(i + 1), 0.0F);
        }
        std::tie(product.b, product.b_step, product.b_type) = std::tuple{staged.data, padded_values_, DType::f32};
      }
      isa_.multiply_panel(product);
    });
  }

  void attend(const Job& job, const Tile& tile) const {
    const FloatRows scores{job.scores[tile.thread], job.score_stride};
    const FloatRows mixed{job.mixed[tile.thread], padded_values_};
    float* totals = job.totals[tile.thread];
    std::fill_n(mixed.data, tile.lines * padded_values_, 0.0F);
    std::fill_n(totals, tile.lines, 0.0F);
    if (tile.end_key > tile.first_key) {
      find_products(job, tile, scores);
      for (int64_t line = 0; line < tile.lines; ++line) totals[line] = weigh(job, tile, line, scores.row(line));
      mix_values(job, tile, scores, mixed);
    }
    for (int64_t line = 0; line < tile.lines; ++line)
      isa_.scale_by(mixed.row(line), totals[line] == 0 ? 0 : 1 / totals[line], nullptr, op_.value_size,
                    job.out + place_of(tile, line) * op_.value_size);
  }

  const Isa& isa_;
  RaggedSettings op_;
  int64_t heads_;
  int64_t size_;
  int64_t group_;
  int64_t tile_queries_;
  int64_t padded_values_;
};

}  // namespace

std::vector<KernelEntry> ragged_attention_kernels() { return {{RaggedAttention::kName, construct<RaggedKernel>}}; }

}  // namespace planish::cpu
