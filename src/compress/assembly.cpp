#include "compress/assembly.h"

#include <unordered_map>

#include "compress/winnowing.h"
#include "ops/convolution.h"

namespace planish::compression {
namespace {

/// What is left of the window when the axes from `first` to `end` take one tap.
WindowSpec without_axes(WindowSpec window, size_t first, size_t end) {
  for (size_t axis = first; axis < end; ++axis) {
    window.kernel[axis] = window.strides[axis] = window.dilations[axis] = 1;
    window.pads[axis] = window.pads[window.kernel.size() + axis] = 0;
  }
  return window;
}

std::array<Op, 2> operators_for(const Op& op, Method method) {
  const Conv* conv = op.as<Conv>();
  if (!conv || method == Method::channel_pruning) return {op, op};
  if (method == Method::weight_svd) return {op, Conv{without_axes(conv->window, 0, conv->window.kernel.size())}};
  return {Conv{without_axes(conv->window, 1, 2)}, Conv{without_axes(conv->window, 0, 1)}};
}

// A convolution gets the usual filter, for which back ends have their best float kernels.
Constant weight_for(const Op& op, const Tensor& matrix, DType dtype) {
  const Conv* conv = op.as<Conv>();
  if (!conv) return make_constant(converted(matrix, dtype));
  const int64_t taps = element_count(conv->window.kernel);
  Index shape{matrix.shape()[0], matrix.shape()[1] / taps};
  const Tensor filter(DType::f32, {shape[0], shape[1], taps});
  copy_strided(TensorView(matrix), 0, {taps * shape[1], 1, shape[1]}, TensorView(filter));
  shape.insert(shape.end(), conv->window.kernel.begin(), conv->window.kernel.end());
  return make_constant(converted(filter.reshaped(shape), dtype));
}

/// Adds any first factor, and gives the operator that is to follow on the new operands.
Op use_factors(Graph& graph, const Node& layer, const Factors& factors, Values& operands) {
  const std::string& name = layer.inputs[1]->name;
  const DType dtype = layer.inputs[1]->type.encoding.float_type();
  const auto [first, second] = operators_for(layer.op, factors.step.method);
  if (factors.first.size())
    operands[0] = graph.add(
        first, {operands[0], graph.add_constant(name + ".narrowing", weight_for(first, factors.first, dtype))});
  operands[1] = graph.add_constant(name, weight_for(second, factors.second, dtype));
  operands[2] =
      graph.add_constant(layer.inputs[2] ? layer.inputs[2]->name : name + ".bias", make_constant(factors.bias));
  return second;
}

}  // namespace

Graph assemble(const Graph& model, std::span<const Layer> layers, const std::map<size_t, Factors>& factors) {
  std::unordered_map<const Node*, const Factors*> factored;
  std::unordered_map<const Node*, const Node*> pruned_for;
  for (const auto& [place, each] : factors) {
    factored[layers[place].node] = &each;
    if (each.step.method != Method::channel_pruning) continue;
    for (const Node* maker : layers[place].channel_makers) pruned_for[maker] = layers[place].node;
  }

  Graph graph;
  std::unordered_map<const Value*, Value*> copies{{nullptr, nullptr}};
  for (const Value* input : model.inputs()) copies[input] = graph.add_input(input->name, input->type);
  for (const Value* constant : model.constants())
    copies[constant] = graph.add_constant(constant->name, constant->constant);
  for (const Node& node : model.nodes()) {
    Values operands;
    for (const Value* input : node.inputs) operands.push_back(copies.at(input));
    const Op op = factored.contains(&node) ? use_factors(graph, node, *factored[&node], operands) : node.op;
    const Node* reader = pruned_for[&node];
    const Values results = reader ? Values{add_winnowed(graph, op, operands, *reader, factored[reader]->channels)}
                                  : graph.add_node(op, operands);
    for (size_t index = 0; index < results.size(); ++index)
      (copies[node.outputs[index]] = results[index])->name = node.outputs[index]->name;
  }
  for (const Output& output : model.outputs()) graph.add_output(output.name, copies.at(output.value));
  graph.remove_unused();
  return graph;
}

}  // namespace planish::compression
