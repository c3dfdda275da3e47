// Kernels in f32 whose operands may have any shapes that fit: arithmetic, Softmax, and products of two activations.

#include <cfloat>
#include <cmath>

#include "backends/cpu/kernels.h"
#include "backends/cpu/scratch.h"
#include "ops/elementwise.h"
#include "ops/reduction.h"

namespace planish::cpu {
namespace {

class CheckedKernel : public Kernel {
 public:
  CheckedKernel(const Node& node, const KernelContext& context) : isa_(context.isa), name_(node.op.name()) {}
  std::string name() const override { return name_; }
  bool needs_shapes_checked() const override { return true; }

 protected:
  const Isa& isa_;

 private:
  std::string name_;
};

// The number of last elements of `shape` along which the operand either runs with it, or stands still.
struct Run {
  int64_t length = 1;
  bool advances = false;

  Run(std::span<const int64_t> operand, std::span<const int64_t> shape) {
    for (size_t back = 1; back <= shape.size(); ++back) {
      if (shape[shape.size() - back] == 1) continue;
      const bool advances_here = back <= operand.size() && operand[operand.size() - back] != 1;
      if (length > 1 && advances_here != advances) return;
      advances = advances_here;
      length *= shape[shape.size() - back];
    }
  }
};

int64_t place_in(const TensorView& operand, int64_t flat, const TensorView& out) {
  return operand.size() == out.size() ? flat : broadcast_index(flat, out.shape, operand.shape);
}

template <class Function>
class ArithmeticKernel final : public CheckedKernel {
 public:
  using CheckedKernel::CheckedKernel;

  void run(const KernelCall& call) const override {
    const TensorView& out = call.outputs[0];
    const Run left(call.inputs[0].shape, out.shape);
    const Run right(call.inputs[1].shape, out.shape);
    const int64_t width = std::min(left.length, right.length);
    for_each_row(call.threads, out.size() / width, width, [&](int64_t row, int) {
      const float* a = call.inputs[0].as<float>() + place_in(call.inputs[0], row * width, out);
      const float* b = call.inputs[1].as<float>() + place_in(call.inputs[1], row * width, out);
      float* y = out.as<float>() + row * width;
      if (!right.advances)
        std::transform(a, a + width, y, [still = *b](float value) { return Function{}(value, still); });
      else if (!left.advances)
        std::transform(b, b + width, y, [still = *a](float value) { return Function{}(still, value); });
      else
        std::transform(a, a + width, b, y, Function{});
    });
  }
};

class SoftmaxKernel final : public CheckedKernel {
 public:
  using CheckedKernel::CheckedKernel;

  void run(const KernelCall& call) const override {
    const int64_t width = call.inputs[0].columns();
    const int64_t padded = round_up(width, kPanelWidth);
    const auto rows = Scratch::carve(
        call.scratch, [&](Scratch& scratch) { return scratch.take_each<float>(call.threads.size(), padded); });
    for_each_row(call.threads, call.inputs[0].rows(), width, [&](int64_t row, int thread) {
      float* weights = rows[thread];
      std::fill(std::copy_n(call.inputs[0].as<float>() + row * width, width, weights), weights + padded, -INFINITY);
      SoftmaxState state{-FLT_MAX, 0};
      isa_.softmax_step(weights, padded, state, nullptr, 0);
      std::transform(weights, weights + width, call.outputs[0].as<float>() + row * width,
                     [share = 1 / state.total](float weight) { return weight * share; });
    });
  }
};

class MatMulKernel final : public CheckedKernel {
 public:
  using CheckedKernel::CheckedKernel;

  void run(const KernelCall& call) const override {
    const TensorView& out = call.outputs[0];
    const auto batch_of = [](const TensorView& view) { return view.shape.first(view.shape.size() - 2); };
    const int64_t rows = out.shape[out.shape.size() - 2];
    const int64_t columns = out.columns();
    const int64_t depth = call.inputs[0].columns();
    const int64_t panels = ceil_div(columns, kPanelWidth);
    const auto memory = Scratch::carve(call.scratch, [&](Scratch& scratch) {
      return scratch.take_each<float>(call.threads.size(), (depth + rows) * kPanelWidth);
    });
    call.threads.for_each(out.rows() / rows * panels, [&](int64_t task, int thread) {
      const int64_t first = task % panels * kPanelWidth;
      const auto matrix = [&](int n) {
        return broadcast_index(task / panels, batch_of(out), batch_of(call.inputs[n]));
      };
      pack_columns(call.inputs[1].as<float>() + matrix(1) * depth * columns + first, columns, depth, columns - first,
                   memory[thread]);
      const FloatRows sums{memory[thread] + depth * kPanelWidth, kPanelWidth};
      isa_.multiply_panel(
          {call.inputs[0].as<float>() + matrix(0) * rows * depth, depth, memory[thread], rows, depth, sums});
      for (int64_t row = 0; row < rows; ++row)
        std::copy_n(sums.row(row), std::min(kPanelWidth, columns - first),
                    out.as<float>() + (task / panels * rows + row) * columns + first);
    });
  }
};

bool is_along_rows(const Node& node) {
  const int64_t rank = node.inputs[0]->type.rank();
  return takes_plain_f32(node) && checked_axis(node.op.as<Softmax>()->axis, rank) == rank - 1;
}

}  // namespace

std::vector<KernelEntry> broadcast_kernels() {
  return {{"Add", construct<ArithmeticKernel<std::plus<>>>, takes_plain_f32},
          {"Sub", construct<ArithmeticKernel<std::minus<>>>, takes_plain_f32},
          {"Mul", construct<ArithmeticKernel<std::multiplies<>>>, takes_plain_f32},
          {"Div", construct<ArithmeticKernel<std::divides<>>>, takes_plain_f32},
          {Softmax::kName, construct<SoftmaxKernel>, is_along_rows},
          {MatMul::kName, construct<MatMulKernel>, takes_plain_f32}};
}

}  // namespace planish::cpu
