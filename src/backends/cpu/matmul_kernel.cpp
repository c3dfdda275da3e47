// Products of two operands that arrive as the graph runs.

#include "backends/cpu/kernels.h"
#include "base/scratch.h"
#include "ir/rewrite.h"
#include "ops/builder.h"
#include "ops/byte_product.h"
#include "ops/indexing.h"
#include "ops/reduction.h"

namespace planish::cpu {
namespace {

/// A MatMul whose second operand is in f16 or bf16, and is widened as it is read.
struct HalfMatMul {
  static constexpr std::string_view kName = "HalfMatMul";
  static constexpr OpTraits kTraits{.required = 2};

  TensorType infer(OperandTypes in) const {
    const TensorType widened{in[0]->dtype, in[1]->shape};
    return MatMul{}.infer(std::array{in[0], &widened});
  }
};

/// `B` holds the bits of an element of the second operand.
template <class B>
class MatrixProducts {
 public:
  MatrixProducts(const Isa& isa, const KernelCall& call)
      : isa_(isa),
        call_(call),
        out_(call.outputs[0]),
        rows_(out_.shape[out_.shape.size() - 2]),
        columns_(out_.columns()),
        depth_(call.inputs[0].columns()) {}

  void run() const {
    // Few rows would not repay the copy into panels.
    const bool streams = rows_ <= 8 && depth_ * columns_ >= 1 << 18;
    const int64_t streamed = streams ? columns_ / kPanelWidth * kPanelWidth : 0;
    if (streamed > 0) stream(streamed);
    if (streamed < columns_) pack_and_multiply(streamed);
  }

 private:
  template <class Element>
  const Element* matrix(int operand, int64_t index) const {
    const auto batch_of = [](const TensorView& view) { return view.shape.first(view.shape.size() - 2); };
    const TensorView& all = call_.inputs[operand];
    return static_cast<const Element*>(all.data) +
           broadcast_index(index, batch_of(out_), batch_of(all)) * depth_ * (operand ? columns_ : rows_);
  }
  FloatRows results(int64_t index) const { return {out_.as<float>() + index * rows_ * columns_, columns_}; }

  // Long runs of a few rows at a time, which the processor's prefetcher can follow.
  void stream(int64_t end) const {
    constexpr int64_t kRowsAtOnce = 8;
    const int64_t width = std::min<int64_t>(round_up(ceil_div(end, call_.threads.size()), 4 * kPanelWidth), 4096);
    const int64_t shares = ceil_div(end, width);
    call_.threads.for_each(out_.rows() / rows_ * shares, [&](int64_t task, int) {
      const int64_t index = task / shares;
      const int64_t first = task % shares * width;
      PanelProduct product{.a_row = depth_,
                           .rows = rows_,
                           .c = results(index).from(0, first),
                           .b_step = columns_,
                           .b_type = call_.inputs[1].dtype,
                           .panels = std::min(width, end - first) / kPanelWidth};
      const float* a = matrix<float>(0, index);
      const B* b = matrix<B>(1, index) + first;
      for (int64_t k = 0; k < depth_; k += kRowsAtOnce, product.accumulate = true) {
        product.a = a + k;
        product.b = b + k * columns_;
        product.depth = std::min(kRowsAtOnce, depth_ - k);
        isa_.multiply_panel(product);
      }
    });
  }

  void pack_and_multiply(int64_t start) const {
    const int64_t panels = ceil_div(columns_ - start, kPanelWidth);
    const auto [packed, sums] = Scratch::carve(call_.scratch, [&](Scratch& scratch) {
      return std::pair{scratch.take_each<B>(call_.threads.size(), depth_ * kPanelWidth),
                       scratch.take_each<float>(call_.threads.size(), rows_ * kPanelWidth)};
    });
    call_.threads.for_each(out_.rows() / rows_ * panels, [&](int64_t task, int thread) {
      const int64_t index = task / panels;
      const int64_t first = start + task % panels * kPanelWidth;
      pack_columns(matrix<B>(1, index) + first, columns_, depth_, columns_ - first, packed[thread]);
      const FloatRows panel{sums[thread], kPanelWidth};
      isa_.multiply_panel({.a = matrix<float>(0, index),
                           .a_row = depth_,
                           .b = packed[thread],
                           .rows = rows_,
                           .depth = depth_,
                           .c = panel,
                           .b_type = call_.inputs[1].dtype});
      for (int64_t row = 0; row < rows_; ++row)
        std::copy_n(panel.row(row), std::min(kPanelWidth, columns_ - first), results(index).row(row) + first);
    });
  }

  const Isa& isa_;
  const KernelCall& call_;
  const TensorView& out_;
  int64_t rows_;
  int64_t columns_;
  int64_t depth_;
};

template <class B>
class MatMulKernel final : public Kernel {
 public:
  MatMulKernel(const Node& node, const KernelContext& context) : isa_(context.isa), name_(node.op.name()) {}
  std::string name() const override { return name_; }
  bool needs_shapes_checked() const override { return true; }
  void run(const KernelCall& call) const override { MatrixProducts<B>(isa_, call).run(); }
  Work work(const KernelCall& call) const override {
    return {2.0 * static_cast<double>(call.outputs[0].size() * call.inputs[0].columns()), 0, Kernel::work(call).bytes};
  }

 private:
  const Isa& isa_;
  std::string name_;
};

Values read_halves_in_place(const Match& match) {
  const Value* halves = match["b"];
  const bool is_half = halves->type.dtype == DType::f16 || halves->type.dtype == DType::bf16;
  if (!is_half || halves->constant || !takes_plain_f32(match.node("root"))) return {};
  return {match.graph->add(HalfMatMul{}, {match["a"], match["b"]})};
}

void multiply_bytes(const Isa& isa, const KernelCall& call) {
  constexpr int64_t kOutputsInTask = 32;
  const TensorView& x = call.inputs[0];
  const int64_t rows = x.shape[1];
  const int64_t outputs = call.outputs[0].columns();
  const int64_t stride = round_up(x.columns(), SparseRow::kStepColumns);
  const StridedRows<int8_t> padded{
      Scratch::carve(call.scratch, [&](Scratch& scratch) { return scratch.take<int8_t>(x.rows() * stride); }), stride};
  for (int64_t row = 0; row < x.rows(); ++row)
    std::fill(std::copy_n(x.as<int8_t>() + row * x.columns(), x.columns(), padded.row(row)), padded.row(row + 1), 0);
  const StridedRows<const int8_t> weights{call.inputs[1].as<int8_t>(), call.inputs[1].columns()};
  const StridedRows<const uint8_t> places{call.inputs[2].as<uint8_t>(), call.inputs[2].columns()};
  const StridedRows<int32_t> sums{call.outputs[0].as<int32_t>(), outputs};
  const int64_t shares = ceil_div(outputs, kOutputsInTask);
  call.threads.for_each(x.shape[0] * shares, [&](int64_t task, int) {
    const int64_t matrix = task / shares;
    const int64_t first = task % shares * kOutputsInTask;
    isa.multiply_byte_rows({padded.from(matrix * rows), rows, weights.from(matrix * outputs + first),
                            places.from(matrix * outputs + first), std::min(kOutputsInTask, outputs - first),
                            sums.from(matrix * rows, first)});
  });
}

std::unique_ptr<Kernel> make_byte_product(const Node& node, const KernelContext& context) {
  return kernel_from(node, Shapes::proved, [&isa = context.isa](const KernelCall& call) { multiply_bytes(isa, call); });
}

}  // namespace

std::vector<KernelEntry> matmul_kernels() {
  return {{MatMul::kName, construct<MatMulKernel<float>>, takes_plain_f32},
          {HalfMatMul::kName, construct<MatMulKernel<uint16_t>>},
          {ByteProduct::kName, make_byte_product}};
}

void fuse_widening_products(Graph& graph) {
  rewrite(graph,
          {{op_node<MatMul>("root", {any_value("a"), op_node<Cast>("cast", {any_value("b")})}), read_halves_in_place}});
}

}  // namespace planish::cpu
