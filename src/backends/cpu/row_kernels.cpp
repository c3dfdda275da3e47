// Kernels that make each row of their result on its own.

#include <cstring>
#include <numeric>

#include "backends/cpu/kernels.h"
#include "ops/attention.h"
#include "ops/builder.h"
#include "ops/quantization.h"

namespace planish::cpu {
namespace {

struct Row {
  Views inputs;
  int64_t index;
  int64_t width;
  void* memory;

  float* out() const { return static_cast<float*>(memory); }
  const float* whole(size_t operand) const { return operand < inputs.size() ? inputs[operand].as<float>() : nullptr; }
  /// The same row of an operand, whose rows repeat if it has fewer.
  const float* in(size_t operand) const {
    return whole(operand) + index % inputs[operand].rows() * inputs[operand].columns();
  }
};

template <class Body>
class RowKernel final : public Kernel {
 public:
  RowKernel(std::string_view name, Body body) : name_(name), body_(std::move(body)) {}

  std::string name() const override { return name_; }

  void run(const KernelCall& call) const override {
    const TensorView& out = call.outputs[0];
    const int64_t row_bytes = out.columns() * size_of(out.dtype);
    for_each_row(call.threads, out.rows(), out.columns(), [&](int64_t row, int) {
      body_(Row{call.inputs, row, out.columns(), out.as<std::byte>() + row * row_bytes});
    });
  }

 private:
  std::string name_;
  Body body_;
};

template <class Body>
std::unique_ptr<Kernel> by_rows(const Node& node, Body body) {
  return std::make_unique<RowKernel<Body>>(node.op.name(), std::move(body));
}

template <class Norm>
std::unique_ptr<Kernel> make_norm(const Node& node, const KernelContext& context) {
  return by_rows(node, [&isa = context.isa, epsilon = node.op.as<Norm>()->epsilon](const Row& row) {
    isa.normalize(row.in(0), row.whole(1), row.whole(2), epsilon, std::is_same_v<Norm, LayerNorm>, row.width,
                  row.out());
  });
}

std::unique_ptr<Kernel> make_rotate(const Node& node, const KernelContext& context) {
  return by_rows(node, [&isa = context.isa, block = node.op.as<Rotate>()->block](const Row& row) {
    std::copy_n(row.in(0), row.width, row.out());
    isa.rotate(row.out(), row.width, block);
  });
}

std::unique_ptr<Kernel> make_rope(const Node& node, const KernelContext& context) {
  return by_rows(node, [&isa = context.isa, head_size = node.op.as<Rope>()->head_size](const Row& row) {
    const int64_t turned = row.inputs[1].columns();
    if (head_size <= turned) return isa.rope(row.in(0), row.in(1), turned, row.width, row.out());
    std::copy_n(row.in(0), row.width, row.out());
    for (int64_t head = 0; head < row.width; head += head_size)
      isa.rope(row.in(0) + head, row.in(1), turned, turned, row.out() + head);
  });
}

std::unique_ptr<Kernel> make_rope_table(const Node& node, const KernelContext&) {
  return by_rows(node, [scale = node.op.as<RopeTable>()->scale](const Row& row) {
    const auto position = static_cast<float>(row.inputs[0].as<int64_t>()[row.index]);
    for (int64_t i = 0, half = row.width / 2; i < half; ++i) {
      const float angle = position * row.whole(1)[i];
      row.out()[i] = std::cos(angle) * scale;
      row.out()[half + i] = std::sin(angle) * scale;
    }
  });
}

std::unique_ptr<Kernel> make_positions(const Node& node, const KernelContext&) {
  return by_rows(node, [](const Row& row) {
    auto* out = static_cast<int64_t*>(row.memory);
    std::iota(out, out + row.width, 0);
  });
}

bool encodes_by_rows(const Node& node) {
  const auto is_single = [](const Value* operand) { return !operand || product(operand->shape()) == 1; };
  return !node.op.as<Encode>()->encoding.is_integer() &&
         std::all_of(node.inputs.begin() + 1, node.inputs.end(), is_single);
}

std::unique_ptr<Kernel> make_encode(const Node& node, const KernelContext& context) {
  return by_rows(node, [&isa = context.isa, encoding = node.op.as<Encode>()->encoding](const Row& row) {
    const bool is_fp8 = encoding.codes == Encoding::Codes::fp8;
    CodeGrid grid{.top = is_fp8 ? Encode::kLargestFp8 : encoding.numbers().back(), .is_fp8 = is_fp8};
    if (const float* scale = row.whole(Encode::kScale)) {
      grid.scale = *scale;
      grid.zero_point = row.whole(Encode::kZeroPoint) ? *row.whole(Encode::kZeroPoint) : 0;
      return isa.round_to_grid(row.in(0), grid, row.width, row.out());
    }
    const int64_t group = encoding.scales[0].group ? encoding.scales[0].group : row.width;
    for (int64_t first = 0; first < row.width; first += group) {
      const int64_t count = std::min(group, row.width - first);
      const Extremes range = isa.extremes(row.in(0) + first, count);
      if (encoding.zero_points.empty()) {
        const float peak = larger(-range.lowest, range.highest);
        grid.scale = larger(peak / (is_fp8 ? grid.top : grid.top / 2), Encode::kNegligible);
        grid.zero_point = (grid.top + 1) / 2;
      } else {
        grid.scale = larger((larger(range.highest, 0) - smaller(range.lowest, 0)) / grid.top, Encode::kNegligible);
        grid.zero_point = std::nearbyint(-smaller(range.lowest, 0) / grid.scale);
      }
      isa.round_to_grid(row.in(0) + first, grid, count, row.out() + first);
    }
  });
}

bool gathers_float_columns(const Node& node) {
  const TensorType& x = node.inputs[0]->type;
  return x.dtype == DType::f32 && takes_plain(node) && node.inputs[1]->type.rank() == 1 && x.rank() > 1 &&
         checked_axis(node.op.as<Gather>()->axis, x.rank()) == x.rank() - 1;
}

std::unique_ptr<Kernel> make_column_gather(const Node& node, const KernelContext&) {
  return by_rows(node, [](const Row& row) {
    const float* x = row.in(0);
    const int64_t length = row.inputs[0].columns();
    const int64_t* indices = row.inputs[1].as<int64_t>();
    for (int64_t i = 0; i < row.width; ++i) row.out()[i] = x[Gather::resolve(indices[i], length)];
  });
}

bool gathers_float_rows(const Node& node) {
  const Value& table = *node.inputs[0];
  const bool is_readable = !table.constant || !table.type.encoding.is_packed() || table.type.encoding.is_vptq() ||
                           PackedWeight::can_hold(table.type.encoding);
  return table.type.dtype == DType::f32 && is_readable &&
         checked_axis(node.op.as<Gather>()->axis, table.type.rank()) == table.type.rank() - 2;
}

std::unique_ptr<Kernel> make_gather(const Node& node, const KernelContext& context) {
  const Value& source = *node.inputs[0];
  // A tied embedding is packed for the output head, and reading that copy keeps the mapped one out of memory.
  const Constant vptq = source.type.encoding.is_vptq() ? source.constant : nullptr;
  const bool is_packed = source.constant && source.type.encoding.is_packed() && !vptq;
  return by_rows(node, [vptq, packed = is_packed ? context.weights.get(source.constant) : nullptr](const Row& row) {
    const TensorView& table = row.inputs[0];
    const int64_t length = table.shape[table.shape.size() - 2];
    const int64_t count = row.inputs[1].size();
    const int64_t index =
        row.index / count * length + Gather::resolve(row.inputs[1].as<int64_t>()[row.index % count], length);
    if (packed) return packed->decode_row(index, row.out());
    if (vptq) return vptq->decode_row(index, row.out());
    convert_elements(table.as<std::byte>() + index * row.width * size_of(table.dtype), table.dtype, row.out(),
                     DType::f32, row.width);
  });
}

}  // namespace

std::vector<KernelEntry> row_kernels() {
  return {
      {Encode::kName, make_encode, encodes_by_rows},
      {Gather::kName, make_column_gather, gathers_float_columns},
      {Gather::kName, make_gather, gathers_float_rows},
      {LayerNorm::kName, make_norm<LayerNorm>},
      {Positions::kName, make_positions},
      {RmsNorm::kName, make_norm<RmsNorm>},
      {Rope::kName, make_rope},
      {RopeTable::kName, make_rope_table},
      {Rotate::kName, make_rotate},
  };
}

}  // namespace planish::cpu
