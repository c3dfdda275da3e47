#pragma once

#include "backends/cuda/device_weights.h"
#include "compiler/kernel_helpers.h"
#include "compiler/walk.h"
#include "ops/checks.h"
#include "ops/convolution.h"
#include "ops/layers.h"
#include "ops/movement.h"

// The kernels' host side: each turns a call into jobs for the plug-in.

namespace planish::cuda {

/// A Conv or a Gather of rows whose weight has found room on the card.
struct DeviceConv : Conv {
  static constexpr std::string_view kName = "cuda.Conv";
  Values decompose(Graph&, const Values&) const { return {}; }
};
struct DeviceTable : Gather {
  static constexpr std::string_view kName = "cuda.Table";
};

/// (x, weight) is a Linear without a bias, whose operands have one float type. The result is f32.
struct RowProduct {
  static constexpr std::string_view kName = "cuda.Product";
  static constexpr OpTraits kTraits{.required = 2};

  TensorType infer(OperandTypes in) const { return {DType::f32, with_width(*in[0], in[1]->shape[0]).shape}; }
};

struct KernelContext {
  const GpuFacts& gpu;
  DeviceWeights& weights;
  bool one_row_uses_tensor_cores;
};

struct KernelEntry {
  std::string_view op;
  std::unique_ptr<Kernel> (*make)(const Node&, const KernelContext&);
  /// Null if every node of that operator will do.
  bool (*accepts)(const Node&) = nullptr;
  /// Null if all operands are read on the card.
  bool (*reads_on_host)(size_t operand) = nullptr;
};

// One for each file of kernels.
std::vector<KernelEntry> attention_kernels();
std::vector<KernelEntry> element_kernels();
std::vector<KernelEntry> exchange_kernels();
std::vector<KernelEntry> linear_kernels();
std::vector<KernelEntry> movement_kernels();
std::vector<KernelEntry> product_kernels();
std::vector<KernelEntry> reduction_kernels();
std::vector<KernelEntry> resize_kernels();
std::vector<KernelEntry> routing_kernels();
std::vector<KernelEntry> window_kernels();

inline bool all_but_first(size_t operand) { return operand > 0; }
inline bool only_second(size_t operand) { return operand == 1; }
/// Whether it takes rows of a constant matrix of floats, which need not be on the card.
inline bool is_table_lookup(const Node& node) {
  const Gather* gather = node.op.as<Gather>();
  return gather && gather->axis == 0 && node.inputs[0]->constant && node.inputs[0]->type.rank() == 2 &&
         node.inputs[0]->type.dtype == DType::f32;
}
inline bool first_is_f32(const Node& node) { return node.inputs[0]->type.dtype == DType::f32; }

inline void launch(const KernelCall& call, const Job& job) { static_cast<GpuQueue*>(call.queue)->launch(job); }

inline int bytes_in(DType dtype) { return static_cast<int>(size_of(dtype)); }

/// Outermost first, as a shape is.
inline PerAxis dense_strides(std::span<const int64_t> shape) { return strides_at_rank(shape, shape.size()); }

/// A Walk in the form that the card reads.
template <size_t kOperands>
Indexing<kOperands> indexing_of(std::span<const int64_t> shape, const std::array<PerAxis, kOperands>& strides) {
  const Walk<kOperands> walk(shape, strides);
  Indexing<kOperands> result{.size = walk.size()};
  for (const auto& axis : walk.axes()) {
    if (axis.length == 1) continue;
    for (size_t operand = 0; operand < kOperands; ++operand)
      result.strides[operand][result.rank] = axis.strides[operand];
    result.lengths[result.rank++] = axis.length;
  }
  return result;
}

template <class... Operands>
auto broadcast_indexing(const TensorView& out, const Operands&... operands) {
  return indexing_of(out.shape, std::array{strides_at_rank(operands.shape, out.shape.size())...});
}

/// Pads or cuts each axis of `x` by `before`, to the shape of `out`.
PadJob pad_job(const TensorView& x, const int64_t* before, const int64_t* after, const TensorView& out);

Function function_of(ActivationKind kind);
CodeGrid grid_of(const Encoding& encoding);
/// Whether a RowsJob can round rows of that width so.
bool rounds_in_rows(const Encoding& encoding, int64_t width);
/// Whether cuDNN takes the convolution, once a matrix has become the usual weight.
bool suits_cudnn(const Node& node);
bool suits_table(const EncodedTensor& table);

}  // namespace planish::cuda
