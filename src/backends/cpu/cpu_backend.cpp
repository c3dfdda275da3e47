#include "backends/cpu/cpu_backend.h"

#include "backends/cpu/codes.h"
#include "backends/cpu/dense_attention.h"
#include "backends/cpu/element_chain.h"
#include "backends/cpu/fused_conv.h"
#include "backends/cpu/weight_matrix.h"
#include "compiler/fused_linear.h"
#include "compiler/simplify.h"
#include "compiler/weights.h"
#include "ir/rewrite.h"
#include "ops/builder.h"
#include "ops/convolution.h"
#include "ops/quantization.h"
#include "ops/scattering.h"

namespace planish {
namespace {

const cpu::KernelEntry* find_kernel(const Node& node) {
  static const std::multimap<std::string_view, cpu::KernelEntry> entries = [] {
    std::multimap<std::string_view, cpu::KernelEntry> all;
    for (const auto& list : {cpu::attention_kernels(),
                             cpu::chain_kernels(),
                             cpu::code_kernels(),
                             cpu::winograd_kernels(),
                             cpu::matrix_conv_kernels(),
                             cpu::channel_window_kernels(),
                             cpu::dense_attention_kernels(),
                             cpu::depthwise_kernels(),
                             cpu::convolution_kernels(),
                             cpu::filtered_conv_kernels(),
                             cpu::gram_kernels(),
                             cpu::linear_kernels(),
                             cpu::row_kernels(),
                             cpu::elementwise_kernels(),
                             cpu::matmul_kernels(),
                             cpu::movement_kernels(),
                             cpu::reduction_kernels(),
                             cpu::resize_kernels(),
                             cpu::routing_kernels(),
                             cpu::host_kernels(),
                             cpu::ragged_attention_kernels()})
      for (const cpu::KernelEntry& entry : list) all.emplace(entry.op, entry);
    return all;
  }();
  for (auto [entry, end] = entries.equal_range(node.op.name()); entry != end; ++entry)
    if (!entry->second.accepts || entry->second.accepts(node)) return &entry->second;
  return nullptr;
}

// The kernel takes rows, and moving another axis there and back costs little beside the exponentials.
Values softmax_along_rows(const Match& match) {
  const Term x{match.graph, match["x"]};
  const int64_t axis = checked_axis(match.op<Softmax>("root").axis, x.rank());
  if (axis == x.rank() - 1) return {};
  return {x.move_axis(axis, -1).apply(Softmax{}).move_axis(-1, axis).value};
}

// Kernels compute in f32. Those that only move elements take any type.
Values widen_halves(Graph& graph, const Node& node) {
  const std::string_view name = node.op.name();
  const bool computes = node.op.as<MatMul>() || node.op.as<Reduce>() || node.op.as<Conv>() || node.op.as<Pool>() ||
                        node.op.as<ConvTranspose>() || node.op.as<Softmax>() || cpu::has_f32_loop(name);
  return computes ? computed_in_f32(graph, node) : Values{};
}

bool has_linear_loops(const FusedLinear& op, const Values& operands) {
  if (op.input_encoding.is_plain()) return true;
  for (size_t index = FusedLinear::kFirstWeight; index < operands.size(); index += 2)
    if (!cpu::WeightMatrix::takes_int8(*operands[index], op.scales_by_group())) return false;
  // The zero point must be a code, as a grid's own is sure to be.
  if (const Value* zero_point = operands[FusedLinear::kEncodeZeroPoint]) {
    const float code = scalar_in(zero_point).value_or(-1);
    const bool is_found = zero_point->producer && zero_point->producer->op.as<SpanningGrid>();
    return op.input_encoding == SpanningGrid::encoding() &&
           (is_found || (code == std::round(code) && code >= 0 && code <= 255));
  }
  return operands[FusedLinear::kEncodeScale]
             ? op.input_encoding == Encode::int8_with_given_scale()
             : op.input_encoding == Encoding::int8_activations() || op.scales_by_group();
}

/// Reads only as much of its first operand as it gives.
class SelectingKernel final : public Kernel {
 public:
  explicit SelectingKernel(std::unique_ptr<Kernel> inner) : inner_(std::move(inner)) {}
  std::string name() const override { return inner_->name(); }
  void run(const KernelCall& call) const override { inner_->run(call); }
  bool needs_shapes_checked() const override { return inner_->needs_shapes_checked(); }
  Work work(const KernelCall& call) const override {
    return {.bytes = 2 * static_cast<double>(call.outputs[0].bytes())};
  }

 private:
  std::unique_ptr<Kernel> inner_;
};

}  // namespace

void CpuBackend::fuse(Graph& graph) const {
  rewrite_nodes(graph, [&](const Node& node) { return widen_halves(graph, node); });
  cpu::fuse_attention(graph);
  rewrite(graph, {{op_node<Softmax>("root", {any_value("x")}), softmax_along_rows}});
  fuse_weighted(graph);
  cpu::fuse_widening_products(graph);
  cpu::fuse_chains(graph);
}

void CpuBackend::fuse_weighted(Graph& graph) const {
  cpu::widen_weights_behind_bytes(graph);
  cpu::fuse_convolutions(graph);
  cpu::keep_codes(graph);
  fuse_linears(graph, {name(), cpu::WeightMatrix::can_hold, has_linear_loops});
}

bool CpuBackend::supports(const Node& node) const {
  const FusedLinear* linear = node.op.as<FusedLinear>();
  return (!linear || linear->backend == name()) && find_kernel(node);
}

std::unique_ptr<Kernel> CpuBackend::make_kernel(const Node& node) {
  std::unique_ptr<Kernel> kernel = find_kernel(node)->make(node, {isa_, weights_});
  const bool selects = node.op.as<Gather>() || node.op.as<GatherElements>() || node.op.as<Slice>();
  return selects ? std::make_unique<SelectingKernel>(std::move(kernel)) : std::move(kernel);
}

}  // namespace planish
