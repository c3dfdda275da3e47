// Products of two operands that arrive as the graph runs.

#include "backends/cpu/kernels.h"
#include "base/scratch.h"
#include "ops/byte_product.h"
#include "ops/indexing.h"
#include "ops/reduction.h"

namespace planish::cpu {
namespace {

void multiply_matrices(const Isa& isa, const KernelCall& call) {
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
    const auto matrix = [&](int n) { return broadcast_index(task / panels, batch_of(out), batch_of(call.inputs[n])); };
    pack_columns(call.inputs[1].as<float>() + matrix(1) * depth * columns + first, columns, depth, columns - first,
                 memory[thread]);
    const FloatRows sums{memory[thread] + depth * kPanelWidth, kPanelWidth};
    isa.multiply_panel(
        {call.inputs[0].as<float>() + matrix(0) * rows * depth, depth, memory[thread], rows, depth, sums});
    for (int64_t row = 0; row < rows; ++row)
      std::copy_n(sums.row(row), std::min(kPanelWidth, columns - first),
                  out.as<float>() + (task / panels * rows + row) * columns + first);
  });
}

std::unique_ptr<Kernel> make_matmul(const Node& node, const KernelContext& context) {
  return kernel_from(node, Shapes::to_check,
                     [&isa = context.isa](const KernelCall& call) { multiply_matrices(isa, call); });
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
  return {{MatMul::kName, make_matmul, takes_plain_f32}, {ByteProduct::kName, make_byte_product}};
}

}  // namespace planish::cpu
