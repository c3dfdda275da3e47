#pragma once

#include "backends/cpu/isa.h"
#include "backends/cpu/packed_weight.h"
#include "compiler/backend.h"

namespace planish::cpu {

struct KernelContext {
  const Isa& isa;
  PackedWeights& weights;
};

struct KernelEntry {
  std::string_view op;
  std::unique_ptr<Kernel> (*make)(const Node&, const KernelContext&);
  /// Null if every node of that operator will do.
  bool (*accepts)(const Node&) = nullptr;
};

// One for each file of kernels. A node gets the first entry that accepts it.
std::vector<KernelEntry> attention_kernels();
std::vector<KernelEntry> broadcast_kernels();
std::vector<KernelEntry> convolution_kernels();
std::vector<KernelEntry> gram_kernels();
std::vector<KernelEntry> linear_kernels();
std::vector<KernelEntry> row_kernels();

template <class Concrete>
std::unique_ptr<Kernel> construct(const Node& node, const KernelContext& context) {
  return std::make_unique<Concrete>(node, context);
}

inline bool takes_plain_f32(const Node& node) {
  return std::ranges::all_of(node.inputs, [](const Value* input) {
    return !input || (input->type.dtype == DType::f32 && (!input->constant || input->type.encoding.is_plain()));
  });
}

/// Copies the first 16 columns of a matrix into a panel, with zeros where it has fewer than that.
inline void pack_columns(const float* matrix, int64_t stride, int64_t depth, int64_t columns, float* panel) {
  for (int64_t k = 0; k < depth; ++k, panel += kPanelWidth)
    std::fill(std::copy_n(matrix + k * stride, std::min(columns, kPanelWidth), panel), panel + kPanelWidth, 0.0F);
}

/// Calls `body(row, thread)` in tasks that are each worth waking a thread for.
template <class Body>
void for_each_row(ThreadPool& threads, int64_t rows, int64_t width, const Body& body) {
  constexpr int64_t kElementsPerTask = 8192;
  const int64_t batch = ceil_div(kElementsPerTask, std::max<int64_t>(width, 1));
  threads.for_each(ceil_div(rows, batch), [&](int64_t task, int thread) {
    for (int64_t row = task * batch; row < std::min(rows, (task + 1) * batch); ++row) body(row, thread);
  });
}

}  // namespace planish::cpu
