#include <algorithm>

#include "compiler/compile.h"
#include "ir/rewrite.h"

namespace planish {
namespace {

// Larger results are left to run time, so that a small file cannot make loading allocate without bound.
constexpr int64_t kMaxFoldedElements = int64_t{1} << 24;

// Kernels read encoded weights. Other constants, such as gains and biases, are small, and are taken as f32.
void widen_other_constants(Graph& graph) {
  for (Node& node : graph.nodes()) {
    for (int index = 0; index < std::ssize(node.inputs); ++index) {
      const Value* value = node.inputs[index];
      if (!value || !value->constant || value->type.encoding.is_plain() || index == node.op.traits().weight) continue;
      graph.set_operand(node, index, graph.add_constant(value->name, make_constant(value->constant->decoded())));
    }
  }
}

bool is_foldable(const Node& node) {
  const auto is_small = [](const Value* value) {
    const std::optional<int64_t> size = product(value->shape()).known();
    return size && *size <= kMaxFoldedElements && value->type.encoding.is_plain();
  };
  const auto is_small_constant = [&](const Value* value) { return value && value->constant && is_small(value); };
  return node.op.has_reference() && !node.op.traits().writes_state &&
         std::ranges::all_of(node.inputs, is_small_constant) && std::ranges::all_of(node.outputs, is_small);
}

Values fold(Graph& graph, const Node& node) {
  std::vector<Tensor> results;
  for (const Value* output : node.outputs) {
    // A constant in f16 or bf16 stands for f32, which would change the node's type.
    if (!Encoding::floats(output->type.dtype).is_plain()) return {};
    std::vector<int64_t> shape;
    for (const Dim& dim : output->shape()) shape.push_back(dim.known().value_or(0));
    results.emplace_back(output->type.dtype, shape);
  }
  std::vector<TensorView> inputs;
  inputs.reserve(node.inputs.size());
  for (const Value* input : node.inputs) inputs.emplace_back(input->constant->codes());
  node.op.evaluate(inputs, std::vector<TensorView>(results.begin(), results.end()));
  Values constants;
  for (const Tensor& result : results) constants.push_back(graph.add_constant("", make_constant(result)));
  return constants;
}

}  // namespace

void optimize(Graph& graph, const Backend& backend) {
  widen_other_constants(graph);
  rewrite_nodes(graph, [&](const Node& node) { return is_foldable(node) ? fold(graph, node) : Values{}; });
  backend.fuse(graph);
  rewrite_nodes(graph, [&](const Node& node) {
    if (is_foldable(node)) return fold(graph, node);
    return backend.supports(node) ? Values{} : node.op.decompose(graph, node.inputs);
  });
  verify(graph);
}

}  // namespace planish
