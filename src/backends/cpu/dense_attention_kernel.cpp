// Attention under any masks. Keys and values are packed into panels once. A task then takes a few queries of one head,
// whose scores stay in the cache. They are whole rows, so that one with no visible key ends as Softmax would leave it.

#include "backends/cpu/dense_attention.h"
#include "backends/cpu/kernels.h"
#include "base/scratch.h"
#include "ops/indexing.h"

namespace planish::cpu {
namespace {

constexpr int64_t kDenseTileRows = 24;
// So many keys' values stay in the first-level cache, and their sum is too short to gather much rounding error.
constexpr int64_t kKeysPerSum = 128;

/// A tensor as a stack of matrices, which is broadcast to `rank` axes.
class MatrixStack {
 public:
  /// An empty `perm` keeps the order of the axes.
  MatrixStack(const TensorView& tensor, size_t rank, std::span<const int64_t> perm) : data_(tensor.data), rank_(rank) {
    const size_t own = tensor.shape.size();
    const PerAxis stored = strides_at_rank(tensor.shape, own);
    lengths_.fill(1);
    for (size_t axis = 0; axis < own; ++axis) {
      const size_t source = perm.empty() ? axis : perm[axis];
      lengths_[rank - own + axis] = tensor.shape[source];
      strides_[rank - own + axis] = stored[source];
    }
  }

  std::span<const int64_t> batch() const { return {lengths_.data(), rank_ - 2}; }
  int64_t count() const { return element_count(batch()); }
  int64_t rows() const { return lengths_[rank_ - 2]; }
  int64_t columns() const { return lengths_[rank_ - 1]; }
  int64_t row_step() const { return strides_[rank_ - 2]; }
  int64_t column_step() const { return strides_[rank_ - 1]; }

  /// Where a row starts in the matrix that lies at `index` when the stack is broadcast to `whole`.
  template <class T = float>
  T* row(std::span<const int64_t> whole, int64_t index, int64_t number) const {
    int64_t offset = number * row_step();
    for (size_t axis = whole.size(); axis-- > 0; index /= whole[axis]) offset += index % whole[axis] * strides_[axis];
    return static_cast<T*>(data_) + offset;
  }

 private:
  void* data_;
  size_t rank_;
  PerAxis lengths_;
  PerAxis strides_{};
};

/// Each matrix of a stack as panels of 16 columns.
struct PackedStack {
  MatrixStack stack;
  int64_t depth;
  int64_t columns;
  float* data = nullptr;

  int64_t panels() const { return ceil_div(columns, kPanelWidth); }
  int64_t size() const { return element_count(std::array{stack.count(), panels(), depth, kPanelWidth}); }
  float* panel(int64_t matrix, int64_t index) const { return data + (matrix * panels() + index) * depth * kPanelWidth; }

  void pack(const Isa& isa, ThreadPool& threads) const {
    for_each_row(threads, stack.count() * panels(), depth * kPanelWidth, [&](int64_t task, int) {
      const int64_t first = task % panels() * kPanelWidth;
      const int64_t lanes = std::min(kPanelWidth, columns - first);
      const float* from = stack.row(stack.batch(), task / panels(), 0) + first * stack.column_step();
      float* to = panel(0, task);
      if (stack.column_step() == 1) return pack_columns(from, stack.row_step(), depth, lanes, to);
      if (stack.row_step() == 1)
        return isa.pack_float_panel(
            {reinterpret_cast<const std::byte*>(from), DType::f32, lanes, stack.column_step(), depth},
            {to, kPanelWidth});
      for (int64_t k = 0; k < depth; ++k)
        for (int64_t lane = 0; lane < kPanelWidth; ++lane)
          *to++ = lane < lanes ? from[k * stack.row_step() + lane * stack.column_step()] : 0;
    });
  }
};

// A mask either runs along a row, or has one element for all of it.
template <class T, class Change>
void mask_row(const T* mask, bool runs_along, int64_t count, float* scores, const Change& change) {
  if (runs_along)
    std::transform(scores, scores + count, mask, scores, change);
  else
    std::transform(scores, scores + count, scores, [&, still = *mask](float score) { return change(score, still); });
}

class DenseAttentionKernel final : public Kernel {
 public:
  DenseAttentionKernel(const Node& node, const KernelContext& context)
      : isa_(context.isa), op_(*node.op.as<DenseAttention>()), result_order_(op_.result_perm.size()) {
    for (int64_t axis = 0; axis < std::ssize(result_order_); ++axis) result_order_[op_.result_perm[axis]] = axis;
  }

  std::string name() const override { return "DenseAttention"; }
  bool needs_shapes_checked() const override { return true; }

  Work work(const KernelCall& call) const override {
    const MatrixStack out(call.outputs[0], result_order_.size(), result_order_);
    const MatrixStack k(call.inputs[DenseAttention::kKeys], result_order_.size(), op_.key_perm);
    const auto scores = static_cast<double>(out.count() * out.rows() * k.columns());
    return Kernel::work(call) + Work{2 * scores * static_cast<double>(k.rows() + out.columns())};
  }

  void run(const KernelCall& call) const override {
    const size_t rank = result_order_.size();
    const MatrixStack out(call.outputs[0], rank, result_order_);
    const MatrixStack k(call.inputs[DenseAttention::kKeys], rank, op_.key_perm);
    const MatrixStack v(call.inputs[DenseAttention::kValues], rank, op_.value_perm);
    Job job{call,
            out,
            {call.inputs[DenseAttention::kQueries], rank, op_.query_perm},
            {k, k.rows(), v.rows()},
            {v, v.rows(), v.columns()}};
    const int64_t stride = (job.keys.panels() + 1) * kPanelWidth;  // the extra keeps rows out of one cache set
    const auto scores = Scratch::carve(call.scratch, [&](Scratch& scratch) {
      job.keys.data = scratch.take<float>(job.keys.size());
      job.values.data = scratch.take<float>(job.values.size());
      return scratch.take_each<float>(call.threads.size(), std::min(kDenseTileRows, out.rows()) * stride);
    });
    job.keys.pack(isa_, call.threads);
    job.values.pack(isa_, call.threads);

    const int64_t tiles = ceil_div(out.rows(), kDenseTileRows);
    call.threads.for_each(out.count() * tiles, [&](int64_t task, int thread) {
      const int64_t first = task % tiles * kDenseTileRows;
      const Tile tile{task / tiles, first, std::min(kDenseTileRows, out.rows() - first), {scores[thread], stride}};
      if (v.rows() > 0) weigh(job, tile);
      mix(job, tile);
    });
  }

 private:
  struct Job {
    const KernelCall& call;
    MatrixStack out;
    MatrixStack queries;
    PackedStack keys;
    PackedStack values;
  };

  struct Tile {
    int64_t matrix;
    int64_t first_row;
    int64_t rows;
    FloatRows scores;
  };

  void weigh(const Job& job, const Tile& tile) const {
    const int64_t count = job.keys.columns;
    const int64_t keys = broadcast_index(tile.matrix, job.out.batch(), job.keys.stack.batch());
    const float* queries = job.queries.row(job.out.batch(), tile.matrix, tile.first_row);
    isa_.multiply_panel({.a = queries,
                         .a_row = job.queries.row_step(),
                         .b = job.keys.panel(keys, 0),
                         .rows = tile.rows,
                         .depth = job.keys.depth,
                         .c = tile.scores,
                         .a_step = job.queries.column_step(),
                         .panels = job.keys.panels(),
                         .b_panel = job.keys.depth * kPanelWidth});
    // The usual mask is added in the same pass as the scale.
    const ConstRows added = op_.masks.empty() ? ConstRows{} : added_rows(job, tile, 0);
    for (int64_t row = 0; row < tile.rows && (op_.scale != 1 || added.data); ++row)
      isa_.scale_by(tile.scores.row(row), op_.scale, added.from(row).data, count, tile.scores.row(row));
    for (size_t index = added.data ? 1 : 0; index < op_.masks.size(); ++index) apply_mask(job, tile, index);
    for (int64_t row = 0; row < tile.rows; ++row) {
      float* weights = tile.scores.row(row);
      if (!softmax_row(isa_, weights, count, kAttentionReach, weights) && op_.clears_nan)
        std::fill_n(weights, count, 0.0F);
    }
  }

  // Absent unless that mask is added, and runs along the rows.
  ConstRows added_rows(const Job& job, const Tile& tile, size_t index) const {
    const MatrixStack mask(job.call.inputs[DenseAttention::kFirstMask + 2 * index], result_order_.size(), {});
    if (op_.masks[index] != DenseAttention::kAdded || mask.column_step() == 0) return {};
    return {mask.row(job.out.batch(), tile.matrix, tile.first_row), mask.row_step()};
  }

  void apply_mask(const Job& job, const Tile& tile, size_t index) const {
    if (const ConstRows added = added_rows(job, tile, index); added.data)
      return isa_.finish(tile.scores, tile.rows, job.keys.columns, {.before = added}, tile.scores);
    const Views operands = job.call.inputs.subspan(DenseAttention::kFirstMask + 2 * index);
    const MatrixStack mask(operands[0], result_order_.size(), {});
    const auto apply = [&]<class T>(T, const auto& change) {
      const T* first = mask.row<T>(job.out.batch(), tile.matrix, tile.first_row);
      for (int64_t row = 0; row < tile.rows; ++row)
        mask_row(first + row * mask.row_step(), mask.column_step() != 0, job.keys.columns, tile.scores.row(row),
                 change);
    };
    if (op_.masks[index] == DenseAttention::kAdded) return apply(float{}, std::plus{});
    const bool keeps_true = op_.masks[index] == DenseAttention::kKeepsWhereTrue;
    apply(uint8_t{}, [keeps_true, filler = *operands[1].as<float>()](float score, uint8_t choice) {
      return (choice != 0) == keeps_true ? score : filler;
    });
  }

  void mix(const Job& job, const Tile& tile) const {
    const int64_t values = broadcast_index(tile.matrix, job.out.batch(), job.values.stack.batch());
    float* out = job.out.row(job.out.batch(), tile.matrix, tile.first_row);
    const int64_t step = job.out.column_step();
    constexpr int64_t kWidth = 4 * kPanelWidth;
    alignas(kLineBytes) float sums[kDenseTileRows][kWidth];
    for (int64_t first = 0; first < job.values.columns; first += kWidth) {
      const int64_t lanes = std::min(kWidth, job.values.columns - first);
      const bool is_in_place = step == 1 && lanes % kPanelWidth == 0;
      for (int64_t key = 0; key == 0 || key < job.values.depth; key += kKeysPerSum)
        isa_.multiply_panel({.a = tile.scores.data + key,
                             .a_row = tile.scores.stride,
                             .b = job.values.panel(values, first / kPanelWidth) + key * kPanelWidth,
                             .rows = tile.rows,
                             .depth = std::min(kKeysPerSum, job.values.depth - key),
                             .c = is_in_place ? FloatRows{out + first, job.out.row_step()} : FloatRows{sums[0], kWidth},
                             .accumulate = key > 0,
                             .panels = ceil_div(lanes, kPanelWidth),
                             .b_panel = job.values.depth * kPanelWidth});
      for (int64_t row = 0; row < tile.rows && !is_in_place; ++row)
        for (int64_t lane = 0; lane < lanes; ++lane)
          out[row * job.out.row_step() + (first + lane) * step] = sums[row][lane];
    }
  }

  const Isa& isa_;
  DenseAttention op_;
  Index result_order_;  // undoes result_perm
};

}  // namespace

std::vector<KernelEntry> dense_attention_kernels() {
  return {{DenseAttention::kName, construct<DenseAttentionKernel>}};
}

}  // namespace planish::cpu
