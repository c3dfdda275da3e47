#include "compiler/filters.h"

#include "ir/rewrite.h"
#include "ops/convolution.h"
#include "ops/indexing.h"

namespace planish {
namespace {

// Transposes each of a stack of matrices.
Tensor turned_stack(const Tensor& stack, int64_t rows, int64_t columns, const Index& result_shape) {
  if (!stack.data()) return {stack.dtype(), result_shape, nullptr, nullptr};
  const Tensor turned(stack.dtype(), {stack.size() / (rows * columns), columns, rows});
  copy_strided(TensorView(stack), 0, {rows * columns, 1, columns}, TensorView(turned));
  return turned.reshaped(result_shape);
}

}  // namespace

Tensor matrix_of_filter(const Tensor& filter) {
  const AxisSplit split(filter.shape(), 1);
  return turned_stack(filter, split.length, split.inner, {split.outer, split.inner * split.length});
}

Tensor filter_of_matrix(const Tensor& matrix, const Index& kernel) {
  const int64_t taps = element_count(kernel);
  Index shape{matrix.shape()[0], matrix.shape()[1] / taps};
  shape.insert(shape.end(), kernel.begin(), kernel.end());
  return turned_stack(matrix, taps, shape[1], shape);
}

Tensor transposed_matrix(const Tensor& matrix) {
  const Index& shape = matrix.shape();
  return turned_stack(matrix, shape[0], shape[1], {shape[1], shape[0]});
}

void flatten_filters(Graph& model) {
  std::map<const Value*, Value*> matrices;
  rewrite_nodes(model, [&](const Node& node) -> Values {
    const Conv* conv = node.op.as<Conv>();
    const Value* filter = conv ? node.inputs[1] : nullptr;
    if (!conv || conv->groups != 1 || !filter->constant || filter->type.dtype != DType::f32 ||
        filter->type.rank() < 3 || filter->type.rank() > 4 || filter->shape()[1] != node.inputs[0]->shape()[1] ||
        filter->constant->size() < kShortestUsefulRow * std::max<int64_t>(filter->constant->shape()[0], 1))
      return {};
    Value*& matrix = matrices[filter];
    if (!matrix)
      matrix = model.add_constant(filter->name, make_constant(matrix_of_filter(filter->constant->decoded())));
    return model.add_node(*conv, {node.inputs[0], matrix, node.inputs[2]});
  });
}

void restore_float_filters(Graph& model) {
  rewrite_nodes(model, [&](const Node& node) -> Values {
    const Conv* conv = node.op.as<Conv>();
    const Value* matrix = conv ? node.inputs[1] : nullptr;
    if (!conv || !matrix->constant || matrix->type.rank() != 2 || !matrix->type.encoding.is_plain() ||
        matrix->users.size() > 1)
      return {};
    const Constant filter = make_constant(filter_of_matrix(matrix->constant->codes(), conv->window.kernel));
    return model.add_node(*conv, {node.inputs[0], model.add_constant(matrix->name, filter), node.inputs[2]});
  });
}

}  // namespace planish
