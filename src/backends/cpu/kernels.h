#pragma once

#include <cmath>
#include <cstring>

#include "backends/cpu/isa.h"
#include "backends/cpu/weight_cache.h"
#include "compiler/kernel_helpers.h"
#include "compiler/walk.h"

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
std::vector<KernelEntry> chain_kernels();
std::vector<KernelEntry> channel_window_kernels();
std::vector<KernelEntry> code_kernels();
std::vector<KernelEntry> convolution_kernels();
std::vector<KernelEntry> dense_attention_kernels();
std::vector<KernelEntry> depthwise_kernels();
std::vector<KernelEntry> elementwise_kernels();
std::vector<KernelEntry> filtered_conv_kernels();
std::vector<KernelEntry> gram_kernels();
std::vector<KernelEntry> host_kernels();
std::vector<KernelEntry> linear_kernels();
std::vector<KernelEntry> matmul_kernels();
std::vector<KernelEntry> matrix_conv_kernels();
std::vector<KernelEntry> movement_kernels();
std::vector<KernelEntry> ragged_attention_kernels();
std::vector<KernelEntry> reduction_kernels();
std::vector<KernelEntry> resize_kernels();
std::vector<KernelEntry> routing_kernels();
std::vector<KernelEntry> row_kernels();
std::vector<KernelEntry> winograd_kernels();

inline Work operator+(const Work& a, const Work& b) {
  return {a.float_operations + b.float_operations, a.integer_operations + b.integer_operations, a.bytes + b.bytes};
}

/// Whether there is a kernel for that ScalarFunction in f32.
bool has_f32_loop(std::string_view function);

template <class Concrete>
std::unique_ptr<Kernel> construct(const Node& node, const KernelContext& context) {
  return std::make_unique<Concrete>(node, context);
}

// These pass on a NaN, in a form that compilers vectorise.
inline float larger(float a, float b) {
  const float ordered = a > b ? a : b;
  return std::isnan(a) ? a : ordered;
}
inline float smaller(float a, float b) {
  const float ordered = a < b ? a : b;
  return std::isnan(a) ? a : ordered;
}

/// Softmax. `scores` has room for whole panels and is spoilt, but may be `weights`. False if the weights are NaN, as
/// they are when all scores are minus infinity, or any is NaN or plus infinity.
bool softmax_row(const Isa& isa, float* scores, int64_t count, float reach, float* weights);

/// Copies the first 16 columns of a matrix into a panel, with zeros where it has fewer than that.
template <class Element>
void pack_columns(const Element* matrix, int64_t stride, int64_t depth, int64_t columns, Element* panel) {
  for (int64_t k = 0; k < depth; ++k, panel += kPanelWidth) {
    if (columns >= kPanelWidth)
      std::memcpy(panel, matrix + k * stride, kPanelWidth * sizeof(Element));
    else
      std::fill(std::copy_n(matrix + k * stride, columns, panel), panel + kPanelWidth, Element{});
  }
}

/// Spares a MatMul the copy in f32 of a second operand that comes in f16 or bf16.
void fuse_widening_products(Graph& graph);

/// Calls `body(row, thread)` in tasks that are each worth waking a thread for.
template <class Body>
void for_each_row(ThreadPool& threads, int64_t rows, int64_t width, const Body& body) {
  const int64_t batch = ceil_div(kElementsPerTask, std::max<int64_t>(width, 1));
  threads.for_each(ceil_div(rows, batch), [&](int64_t task, int thread) {
    for (int64_t row = task * batch; row < std::min(rows, (task + 1) * batch); ++row) body(row, thread);
  });
}

/// Calls `body(first, count)` on stretches of `size` elements.
template <class Body>
void for_each_stretch(ThreadPool& threads, int64_t size, const Body& body) {
  threads.for_each(ceil_div(size, kElementsPerTask), [&](int64_t task, int) {
    body(task * kElementsPerTask, std::min(kElementsPerTask, size - task * kElementsPerTask));
  });
}

}  // namespace planish::cpu
