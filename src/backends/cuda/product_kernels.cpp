// Products of two operands that arrive as the graph runs, mostly through cuBLASLt.

#include "backends/cuda/kernels.h"
#include "ops/byte_product.h"
#include "ops/reduction.h"

namespace planish::cuda {
namespace {

class MatMulKernel final : public Kernel {
 public:
  std::string name() const override { return "MatMul"; }
  bool needs_shapes_checked() const override { return true; }

  // The innermost run of the batch goes in one call.
  void run(const KernelCall& call) const override {
    constexpr int64_t kLargestBatch = 32768;
    const TensorView& a = call.inputs[0];
    const TensorView& b = call.inputs[1];
    const TensorView& out = call.outputs[0];
    if (a.columns() == 0) return call.queue->clear(out.data, out.bytes());
    const size_t rank = out.shape.size();
    const auto batch =
        indexing_of<2>(out.shape.first(rank - 2), {strides_at_rank(a.shape, rank), strides_at_rank(b.shape, rank)});
    const int64_t run = batch.rank ? batch.lengths[0] : 1;
    const int64_t rows = out.shape[rank - 2];
    const int64_t width = bytes_in(out.dtype);
    GemmJob job{out.dtype,
                out.dtype,
                rows,
                out.columns(),
                a.columns(),
                {nullptr, a.columns(), false, batch.strides[0][0]},
                {nullptr, b.columns(), false, batch.strides[1][0]},
                nullptr,
                out.columns()};
    for (int64_t first = 0, count = 0; first < batch.size; first += count) {
      count = std::min(run - first % run, kLargestBatch);
      std::array<int64_t, 2> offsets{};
      for (int64_t axis = 0, rest = first; axis < batch.rank; rest /= batch.lengths[axis++])
        for (const int operand : {0, 1}) offsets[operand] += rest % batch.lengths[axis] * batch.strides[operand][axis];
      job.a.data = a.as<std::byte>() + offsets[0] * width;
      job.b.data = b.as<std::byte>() + offsets[1] * width;
      job.out = out.as<std::byte>() + first * rows * out.columns() * width;
      const bool is_one_tall_product = job.b.batch_stride == 0;
      job.rows = is_one_tall_product ? rows * count : rows;
      job.batch = is_one_tall_product ? 1 : static_cast<int>(count);
      launch(call, job);
    }
  }

  Work work(const KernelCall& call) const override {
    return {2.0 * static_cast<double>(call.outputs[0].size() * call.inputs[0].columns()), 0, Kernel::work(call).bytes};
  }
};

class HessianKernel final : public Kernel {
 public:
  std::string name() const override { return "Gram"; }

  void run(const KernelCall& call) const override {
    const TensorView& x = call.inputs[1];
    const int64_t width = x.columns();
    launch(call, PositionsJob{call.outputs[0].as<int64_t>(), 1, 1, x.rows()});
    if (x.rows() == 0) return;
    launch(call, GemmJob{DType::f32,
                         DType::f32,
                         width,
                         width,
                         x.rows(),
                         {x.data, width, true},
                         {x.data, width},
                         call.inputs[0].data,
                         width,
                         1,
                         true});
  }

  Work work(const KernelCall& call) const override {
    const TensorView& x = call.inputs.back();
    return {2.0 * static_cast<double>(x.size() * x.columns()), 0, Kernel::work(call).bytes};
  }
};

// Unlike a MatMul's, its depth is never 0: the Linear that it comes from refuses that.
std::unique_ptr<Kernel> make_row_product(const Node& node, const KernelContext&) {
  return kernel_from(node, Shapes::proved, [](const KernelCall& call) {
    const TensorView& x = call.inputs[0];
    const TensorView& out = call.outputs[0];
    launch(call, GemmJob{x.dtype,
                         out.dtype,
                         x.rows(),
                         out.columns(),
                         x.columns(),
                         {x.data, x.columns()},
                         {call.inputs[1].data, x.columns(), true},
                         out.data,
                         out.columns()});
  });
}

std::unique_ptr<Kernel> make_byte_product(const Node& node, const KernelContext&) {
  return kernel_from(node, Shapes::proved, [](const KernelCall& call) {
    const Views in = call.inputs;
    const TensorView& out = call.outputs[0];
    const int64_t rows = out.shape[1];
    const int64_t outputs = out.columns();
    const int64_t depth = in[0].columns();
    // cuBLASLt wants bytes in aligned rows.
    if (!in[2].data && depth % 16 == 0 && outputs % 4 == 0 && out.shape[0] == 1)
      return launch(call, GemmJob{DType::i8,
                                  DType::i32,
                                  rows,
                                  outputs,
                                  depth,
                                  {in[0].data, depth},
                                  {in[1].data, depth, true},
                                  out.data,
                                  outputs});
    launch(call, ByteProductJob{in[0].as<int8_t>(), in[1].as<int8_t>(), in[2].as<uint8_t>(), out.as<int32_t>(),
                                out.shape[0], rows, outputs, static_cast<int>(depth), static_cast<int>(in[1].columns()),
                                static_cast<int>(in[2].columns())});
  });
}

template <class Concrete>
std::unique_ptr<Kernel> make_plain(const Node&, const KernelContext&) {
  return std::make_unique<Concrete>();
}

}  // namespace

std::vector<KernelEntry> product_kernels() {
  return {{AddGram::kName, make_plain<HessianKernel>},
          {ByteProduct::kName, make_byte_product},
          {MatMul::kName, make_plain<MatMulKernel>,
           [](const Node& node) { return node.inputs[0]->type.dtype <= DType::bf16; }},
          {RowProduct::kName, make_row_product}};
}

}  // namespace planish::cuda
