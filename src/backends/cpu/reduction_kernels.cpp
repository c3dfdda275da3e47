// Reduce over any axes, running sums, and Softmax along rows.

#include <cmath>
#include <numeric>

#include "backends/cpu/kernels.h"
#include "base/scratch.h"
#include "ops/checks.h"
#include "ops/indexing.h"
#include "ops/reduction.h"

namespace planish::cpu {
namespace {

// Each way to join elements has a `Total`, its value for no elements, and perhaps a faster way through a run of them.
struct FloatSum {
  using Total = double;
  static constexpr Total kNeutral = 0;
  static Total join(Total a, Total b) { return a + b; }
  static Total of_run(const Isa& isa, const float* x, int64_t count) { return isa.sum(x, count); }
};

template <bool kLargest>
struct FloatExtreme {
  using Total = float;
  static constexpr Total kNeutral = kLargest ? -INFINITY : INFINITY;
  static Total join(Total a, Total b) { return kLargest ? larger(a, b) : smaller(a, b); }
  static Total of_run(const Isa& isa, const float* x, int64_t count) {
    return kLargest ? isa.extremes(x, count).highest : isa.extremes(x, count).lowest;
  }
};

template <class Function, uint64_t kStart>
struct WrappingJoin {
  using Total = uint64_t;
  static constexpr Total kNeutral = kStart;
  static Total join(Total a, Total b) { return Function{}(a, b); }
};

template <bool kLargest>
struct IntegerExtreme {
  using Total = int64_t;
  static constexpr Total kNeutral = kLargest ? INT64_MIN : INT64_MAX;
  static Total join(Total a, Total b) { return kLargest ? std::max(a, b) : std::min(a, b); }
};

template <class T, class Join>
class ReduceKernel final : public Kernel {
 public:
  ReduceKernel(const Node& node, const KernelContext& context)
      : isa_(context.isa), takes_mean_(node.op.as<Reduce>()->function == "Mean") {}

  std::string name() const override { return std::string(Reduce::kName); }
  bool needs_shapes_checked() const override { return true; }

  void run(const KernelCall& call) const override {
    const TensorView& x = call.inputs[0];
    PerAxis is_reduced{};
    for (int64_t index = 0; index < call.inputs[1].size(); ++index)
      is_reduced[checked_axis(call.inputs[1].as<int64_t>()[index], std::ssize(x.shape))] = 1;
    const PerAxis strides = strides_at_rank(x.shape, x.shape.size());
    Walk<2> kept;  // through the operand and the result
    Walk<1> reduced;
    for (size_t axis = x.shape.size(); axis-- > 0;) {
      if (is_reduced[axis])
        reduced.add_outer({x.shape[axis], {strides[axis]}});
      else
        kept.add_outer({x.shape[axis], {strides[axis], kept.size()}});
    }
    if (kept.steps()[0] == 1)
      join_rows(call, kept, reduced);
    else
      join_runs(call, kept, reduced);
  }

 private:
  using Total = typename Join::Total;

  T finished(Total total, int64_t count) const {
    return static_cast<T>(takes_mean_ ? total / static_cast<Total>(count) : total);
  }

  // Neighbouring results have neighbouring elements.
  void join_rows(const KernelCall& call, const Walk<2>& kept, const Walk<1>& reduced) const {
    constexpr int64_t kWidth = 512;
    const auto join_into_results = [&](const Walk<2>::Offsets& at, int64_t width) {
      std::array<Total, kWidth> totals;
      std::fill_n(totals.begin(), width, Join::kNeutral);
      reduced.for_runs(0, reduced.size(), [&](const Walk<1>::Offsets& start, int64_t rows) {
        for (int64_t row = 0; row < rows; ++row) {
          const T* x = call.inputs[0].as<T>() + at[0] + start[0] + row * reduced.steps()[0];
          for (int64_t i = 0; i < width; ++i) totals[i] = Join::join(totals[i], x[i]);
        }
      });
      for (int64_t i = 0; i < width; ++i) call.outputs[0].as<T>()[at[1] + i] = finished(totals[i], reduced.size());
    };
    kept.for_each_run(call.threads, join_into_results, kWidth);
  }

  // One result has neighbouring elements. Parts of a fixed size let threads share it without changing the sum.
  void join_runs(const KernelCall& call, const Walk<2>& kept, const Walk<1>& reduced) const {
    const int64_t parts = ceil_div(reduced.size(), kElementsPerTask);
    Total* totals =
        Scratch::carve(call.scratch, [&](Scratch& scratch) { return scratch.take<Total>(kept.size() * parts); });
    for_each_row(call.threads, kept.size() * parts, reduced.size(), [&](int64_t task, int) {
      const int64_t first = task % parts * kElementsPerTask;
      Total total = Join::kNeutral;
      kept.for_runs(task / parts, task / parts + 1, [&](const Walk<2>::Offsets& at, int64_t) {
        reduced.for_runs(first, std::min(reduced.size(), first + kElementsPerTask),
                         [&](const Walk<1>::Offsets& start, int64_t count) {
                           total = Join::join(total, of_run(call.inputs[0].as<T>() + at[0] + start[0], count));
                         });
      });
      totals[task] = total;
    });
    for (int64_t result = 0; result < kept.size(); ++result, totals += parts)
      call.outputs[0].as<T>()[result] =
          finished(std::accumulate(totals, totals + parts, Join::kNeutral, Join::join), reduced.size());
  }

  Total of_run(const T* x, int64_t count) const {
    if constexpr (std::is_same_v<T, float>)
      return Join::of_run(isa_, x, count);
    else
      return std::accumulate(x, x + count, Join::kNeutral, Join::join);
  }

  const Isa& isa_;
  bool takes_mean_;
};

std::unique_ptr<Kernel> make_reduce(const Node& node, const KernelContext& context) {
  const std::string& function = node.op.as<Reduce>()->function;
  const bool takes_floats = node.inputs[0]->type.dtype == DType::f32;
  const auto make = function == "Max"   ? (takes_floats ? construct<ReduceKernel<float, FloatExtreme<true>>>
                                                        : construct<ReduceKernel<int64_t, IntegerExtreme<true>>>)
                    : function == "Min" ? (takes_floats ? construct<ReduceKernel<float, FloatExtreme<false>>>
                                                        : construct<ReduceKernel<int64_t, IntegerExtreme<false>>>)
                    : function == "Mul" ? construct<ReduceKernel<int64_t, WrappingJoin<std::multiplies<>, 1>>>
                    : takes_floats      ? construct<ReduceKernel<float, FloatSum>>
                                        : construct<ReduceKernel<int64_t, WrappingJoin<std::plus<>, 0>>>;
  return make(node, context);
}

bool is_common_reduction(const Node& node) {
  const std::string& function = node.op.as<Reduce>()->function;
  const DType dtype = node.inputs[0]->type.dtype;
  return takes_plain(node) && function != "LogAddExp" &&
         ((dtype == DType::f32 && function != "Mul") || (dtype == DType::i64 && function != "Mean"));
}

template <class T, class Total>
void sum_along(const Accumulate& op, const KernelCall& call) {
  constexpr int64_t kWidth = 256;
  const AxisSplit split(call.inputs[0].shape, *call.inputs[1].as<int64_t>());
  const int64_t shares = ceil_div(split.inner, kWidth);
  for_each_row(call.threads, split.outer * shares, split.length * split.inner / shares, [&](int64_t task, int) {
    const int64_t first = task % shares * kWidth;
    const int64_t width = std::min(kWidth, split.inner - first);
    std::array<Total, kWidth> totals;
    std::fill_n(totals.begin(), width, 0);
    for (int64_t step = 0; step < split.length; ++step) {
      const int64_t at = split.at(task / shares, op.reverse ? split.length - 1 - step : step, first);
      for (int64_t i = 0; i < width; ++i) {
        const Total before = std::exchange(totals[i], totals[i] + call.inputs[0].as<T>()[at + i]);
        call.outputs[0].as<T>()[at + i] = static_cast<T>(op.exclusive ? before : totals[i]);
      }
    }
  });
}

std::unique_ptr<Kernel> make_running_sum(const Node& node, const KernelContext&) {
  const auto sum = node.inputs[0]->type.dtype == DType::f32 ? sum_along<float, double> : sum_along<int64_t, uint64_t>;
  return kernel_from(node, Shapes::to_check,
                     [sum, op = *node.op.as<Accumulate>()](const KernelCall& call) { sum(op, call); });
}

bool is_common_running_sum(const Node& node) {
  const DType dtype = node.inputs[0]->type.dtype;
  return takes_plain(node) && node.op.as<Accumulate>()->function == "Add" &&
         (dtype == DType::f32 || dtype == DType::i64);
}

std::unique_ptr<Kernel> make_softmax(const Node& node, const KernelContext& context) {
  return kernel_from(node, Shapes::proved, [&isa = context.isa](const KernelCall& call) {
    const int64_t width = call.inputs[0].columns();
    const auto rows = Scratch::carve(call.scratch, [&](Scratch& scratch) {
      return scratch.take_each<float>(call.threads.size(), round_up(width, kPanelWidth));
    });
    for_each_row(call.threads, call.inputs[0].rows(), width, [&](int64_t row, int thread) {
      std::copy_n(call.inputs[0].as<float>() + row * width, width, rows[thread]);
      softmax_row(isa, rows[thread], width, kSoftmaxReach, call.outputs[0].as<float>() + row * width);
    });
  });
}

bool is_along_rows(const Node& node) {
  const int64_t rank = node.inputs[0]->type.rank();
  return takes_plain_f32(node) && checked_axis(node.op.as<Softmax>()->axis, rank) == rank - 1;
}

}  // namespace

bool softmax_row(const Isa& isa, float* scores, int64_t count, float reach, float* weights) {
  const int64_t padded = round_up(count, kPanelWidth);
  std::fill(scores + count, scores + padded, -INFINITY);
  const SoftmaxState state = isa.softmax_step(scores, padded, reach);
  isa.scale_by(scores, 1 / state.total, nullptr, count, weights);
  return state.total > 0;
}

std::vector<KernelEntry> reduction_kernels() {
  return {{Accumulate::kName, make_running_sum, is_common_running_sum},
          {Reduce::kName, make_reduce, is_common_reduction},
          {Softmax::kName, make_softmax, is_along_rows}};
}

}  // namespace planish::cpu
