// Operators that move elements, and the rows of encoded tables.

#include "backends/cuda/kernels.h"
#include "ops/checks.h"
#include "ops/elementwise.h"
#include "ops/scattering.h"
#include "ops/shaping.h"

namespace planish::cuda {
namespace {

/// Fills the result from where `from` and `strides` lead.
void copy_into_result(const KernelCall& call, const std::byte* from, const PerAxis& strides) {
  const TensorView& out = call.outputs[0];
  launch(call,
         CopyJob{bytes_in(out.dtype), from, out.data, indexing_of<2>(out.shape, {strides, dense_strides(out.shape)})});
}

std::unique_ptr<Kernel> make_transpose(const Node& node, const KernelContext&) {
  return kernel_from(node, Shapes::proved, [perm = node.op.as<Transpose>()->perm](const KernelCall& call) {
    const PerAxis source = dense_strides(call.inputs[0].shape);
    PerAxis strides{};
    std::ranges::transform(perm, strides.begin(), [&](int64_t axis) { return source[axis]; });
    copy_into_result(call, call.inputs[0].as<std::byte>(), strides);
  });
}

std::unique_ptr<Kernel> make_slice(const Node& node, const KernelContext&) {
  return kernel_from(node, Shapes::to_check, [](const KernelCall& call) {
    const TensorView& x = call.inputs[0];
    PerAxis strides = dense_strides(x.shape);
    int64_t first = 0;
    Slice::narrow(call.inputs, first, strides);
    copy_into_result(call, x.as<std::byte>() + first * bytes_in(x.dtype), strides);
  });
}

std::unique_ptr<Kernel> make_expand(const Node& node, const KernelContext&) {
  return kernel_from(node, Shapes::to_check, [](const KernelCall& call) {
    copy_into_result(call, call.inputs[0].as<std::byte>(),
                     strides_at_rank(call.inputs[0].shape, call.outputs[0].shape.size()));
  });
}

std::unique_ptr<Kernel> make_concat(const Node& node, const KernelContext&) {
  const int64_t axis = checked_axis(node.op.as<Concat>()->axis, node.outputs[0]->type.rank());
  return kernel_from(node, Shapes::to_check, [axis](const KernelCall& call) {
    const TensorView& out = call.outputs[0];
    const PerAxis strides = dense_strides(out.shape);
    std::byte* to = out.as<std::byte>();
    for (const TensorView& part : call.inputs) {
      launch(call, CopyJob{bytes_in(out.dtype), part.data, to,
                           indexing_of<2>(part.shape, {dense_strides(part.shape), strides})});
      to += part.shape[axis] * strides[axis] * bytes_in(out.dtype);
    }
  });
}

std::unique_ptr<Kernel> make_pad(const Node& node, const KernelContext&) {
  using enum PadJob::Mode;
  const std::string& name = node.op.as<Pad>()->mode;
  const PadJob::Mode mode = name == "constant" ? constant : name == "edge" ? edge : name == "wrap" ? wrap : reflect;
  return kernel_from(node, Shapes::to_check, [mode](const KernelCall& call) {
    const int64_t* amounts = call.inputs[1].as<int64_t>();
    PadJob job = pad_job(call.inputs[0], amounts, amounts + call.inputs[0].shape.size(), call.outputs[0]);
    for (const int64_t length : std::span(job.inner_lengths).first(job.source.rank))
      require(mode == constant || length > 0, "an empty axis has nothing to repeat");
    job.mode = mode;
    job.filler = call.inputs[2].data;
    launch(call, job);
  });
}

std::unique_ptr<Kernel> make_gather(const Node& node, const KernelContext&) {
  return kernel_from(node, Shapes::proved, [axis = node.op.as<Gather>()->axis](const KernelCall& call) {
    const TensorView& x = call.inputs[0];
    const AxisSplit from(x.shape, axis);
    const std::array shape{from.outer, call.inputs[1].size(), from.inner};
    launch(call,
           GatherJob{bytes_in(x.dtype), x.data, call.inputs[1].as<int64_t>(), call.outputs[0].data, from.length,
                     from.inner, indexing_of<2>(shape, {PerAxis{from.length * from.inner, 0, 1}, PerAxis{0, 1, 0}})});
  });
}

std::unique_ptr<Kernel> make_gather_elements(const Node& node, const KernelContext&) {
  const int64_t axis = checked_axis(node.op.as<GatherElements>()->axis, node.inputs[0]->type.rank());
  return kernel_from(node, Shapes::to_check, [axis](const KernelCall& call) {
    const TensorView& x = call.inputs[0];
    const TensorView& indices = call.inputs[1];
    PerAxis strides = dense_strides(x.shape);
    const int64_t step = std::exchange(strides[axis], 0);
    launch(call, GatherJob{bytes_in(x.dtype), x.data, indices.as<int64_t>(), call.outputs[0].data, x.shape[axis], step,
                           indexing_of<2>(indices.shape, {strides, dense_strides(indices.shape)})});
  });
}

class TableKernel final : public Kernel {
 public:
  TableKernel(const Constant& table, DeviceWeights& weights)
      : name_("Gather " + table->encoding().code_name()), parts_(weights.get(table, DeviceWeights::Form::stored)) {
    const Encoding& encoding = table->encoding();
    job_ = {.codes = parts_.get(),
            .dtype = encoding.float_type(),
            .bits = encoding.bits,
            .table_rows = table->rows(),
            .width = static_cast<int>(table->columns())};
    if (encoding.is_vptq()) vptq_ = DeviceWeights::vptq_parts(*table, parts_.get());
    if (!encoding.is_packed() || vptq_) return;
    const std::vector<float> numbers(encoding.numbers().begin(), encoding.numbers().end());
    numbers_ =
        weights.get(encoding.is_overlap() ? overlap_words(encoding.density)
                                          : make_constant(make_tensor(DType::f32, {std::ssize(numbers)}, numbers)),
                    DeviceWeights::Form::stored);
    job_.numbers = reinterpret_cast<const float*>(numbers_.get());
    job_.books = reinterpret_cast<const uint32_t*>(numbers_.get());
    job_.density = encoding.density;
    using enum TableJob::Level::Role;
    const std::vector<size_t> offsets = DeviceWeights::part_offsets(*table);
    size_t index = 0;
    for (const auto& [role, levels] :
         {std::pair{scale, &encoding.scales}, {zero_point, &encoding.zero_points}, {offset, &encoding.offsets}}) {
      for (const ScaleLevel& level : *levels) {
        job_.levels.at(index) = {role, level.dtype, static_cast<int>(level.group), parts_.get() + offsets[index + 1]};
        ++index;
      }
    }
  }

  std::string name() const override { return name_; }
  void run(const KernelCall& call) const override {
    TableJob job = job_;
    job.indices = call.inputs[1].as<int64_t>();
    job.count = call.inputs[1].size();
    job.out = call.outputs[0].as<float>();
    if (vptq_) return launch(call, VptqExpandJob{*vptq_, job.indices, 0, job.count, DType::f32, job.out, job.width});
    launch(call, job);
  }
  Work work(const KernelCall& call) const override {
    return {.bytes = 2 * static_cast<double>(call.outputs[0].bytes())};
  }

 private:
  std::optional<VptqParts> vptq_;
  std::string name_;
  std::shared_ptr<const std::byte> parts_;
  std::shared_ptr<const std::byte> numbers_;
  TableJob job_;
};

std::unique_ptr<Kernel> make_table(const Node& node, const KernelContext& context) {
  return std::make_unique<TableKernel>(node.inputs[0]->constant, context.weights);
}

std::unique_ptr<Kernel> make_bit_cast(const Node& node, const KernelContext&) {
  return kernel_from(node, Shapes::proved, [](const KernelCall& call) {
    call.queue->copy(Stream::compute, call.outputs[0].data, call.inputs[0].data, call.outputs[0].bytes());
  });
}

std::unique_ptr<Kernel> make_row_writer(const Node& node, const KernelContext&) {
  return kernel_from(node, Shapes::proved, [](const KernelCall& call) {
    const TensorView& rows = call.inputs[1];
    void* target = call.outputs[0].data;
    if (const int64_t* places = call.inputs[2].as<int64_t>())
      launch(call, PlaceJob{bytes_in(rows.dtype), rows.data, places, target, rows.rows(), rows.columns()});
    else if (rows.data != target)
      call.queue->copy(Stream::compute, target, rows.data, rows.bytes());
  });
}

}  // namespace

// Cutting comes first.
PadJob pad_job(const TensorView& x, const int64_t* before, const int64_t* after, const TensorView& out) {
  const auto rank = static_cast<int>(x.shape.size());
  const PerAxis strides = dense_strides(x.shape);
  PadJob job{.mode = PadJob::Mode::constant,
             .element_bytes = bytes_in(x.dtype),
             .out = out.data,
             .source = {rank, out.size()}};
  int64_t first = 0;
  for (int axis = 0; axis < rank; ++axis) {
    const int from_end = rank - 1 - axis;
    const int64_t cut = std::max<int64_t>(-before[axis], 0);
    job.source.lengths[from_end] = out.shape[axis];
    job.source.strides[0][from_end] = strides[axis];
    job.before[from_end] = before[axis] + cut;
    job.inner_lengths[from_end] = x.shape[axis] - cut + std::min<int64_t>(after[axis], 0);
    first += std::min(cut, x.shape[axis]) * strides[axis];
  }
  job.from = x.as<std::byte>() + first * job.element_bytes;
  return job;
}

bool suits_table(const EncodedTensor& table) {
  const std::vector<ScaleLevel> levels = table.encoding().levels();
  return table.columns() <= INT32_MAX && levels.size() <= TableJob::kMaxLevels &&
         std::ranges::all_of(levels, is_computable, &ScaleLevel::dtype);
}

std::vector<KernelEntry> movement_kernels() {
  return {{BitCast::kName, make_bit_cast},
          {Concat::kName, make_concat},
          {DeviceTable::kName, make_table, nullptr, [](size_t operand) { return operand == 0; }},
          {Expand::kName, make_expand, nullptr, all_but_first},
          {Gather::kName, make_gather, [](const Node& node) { return !is_table_lookup(node); }},
          {GatherElements::kName, make_gather_elements},
          {Pad::kName, make_pad, nullptr, only_second},
          {Slice::kName, make_slice, nullptr, all_but_first},
          {Transpose::kName, make_transpose},
          {WriteRows::kName, make_row_writer}};
}

}  // namespace planish::cuda
