#include "backends/cpu/element_chain.h"

#include <ranges>
#include <unordered_map>

#include "backends/cpu/kernels.h"
#include "ir/rewrite.h"
#include "ops/builder.h"

namespace planish::cpu {
namespace {

bool can_be_step(const Node& node) {
  return (node.op.as<Activation>() || has_f32_loop(node.op.name())) && takes_plain_f32(node) &&
         node.outputs[0]->type.dtype == DType::f32 && broadcast_shapes(node) == Shapes::proved;
}

// Where the value starts, if it is as many neighbouring columns of another as the chain's result has.
int64_t first_column_of(const Value& value, const Shape& result) {
  const Node* node = value.producer;
  if (!node || !node->op.as<Slice>() || !takes_plain(*node) || !result.back().known() ||
      value.shape().back() != result.back() || !node->inputs[0]->shape().back().known())
    return ElementChain::kWhole;
  const auto only = [&](size_t operand) {
    const auto list = fixed_integers(node->inputs[operand]->type.integers);
    return list && list->size() == 1 ? std::optional(list->front()) : std::nullopt;
  };
  const bool is_last_axis = only(3) == -1 || only(3) == value.type.rank() - 1;
  return is_last_axis && only(4) == 1 && only(1) >= 0 && *result.back().known() > 1 ? *only(1) : ElementChain::kWhole;
}

/// Nodes that become one launch, the last first.
struct ChainMembers {
  std::vector<const Node*> nodes;
  int64_t most_operands = 1;

  bool try_to_add(const Node& node) {
    const int64_t operands = most_operands + std::ssize(node.inputs) - 1;
    if (operands > ElementChain::kMaxOperands || std::ssize(nodes) == ElementChain::kMaxSteps) return false;
    most_operands = operands;
    nodes.push_back(&node);
    return true;
  }
};

// By the result of each chain.
std::unordered_map<const Value*, ChainMembers> find_chains(const Graph& graph) {
  std::unordered_map<const Value*, ChainMembers> chains;
  std::unordered_map<const Node*, const Value*> results;
  for (const Node& node : std::views::reverse(graph.nodes())) {
    if (!can_be_step(node)) continue;
    const Value* own = node.outputs[0];
    const auto result_of = [&](const Node* user) { return results.contains(user) ? results.at(user) : nullptr; };
    const Value* later = own->users.empty() || graph.is_output(own) ? nullptr : result_of(own->users[0]);
    const bool joins = later && later->shape() == own->shape() &&
                       std::ranges::all_of(own->users, [&](const Node* user) { return result_of(user) == later; }) &&
                       chains.at(later).try_to_add(node);
    if (!joins) chains[own].try_to_add(node);
    results[&node] = joins ? later : own;
  }
  return chains;
}

Values add_chain(Graph& graph, std::vector<const Node*> steps) {
  std::ranges::reverse(steps);
  const Shape& shape = steps.back()->outputs[0]->shape();
  Values sources;
  for (const Node* step : steps)
    for (Value* input : step->inputs)
      if (!std::ranges::count(steps, input->producer) && !std::ranges::count(sources, input)) sources.push_back(input);

  ElementChain chain;
  Values operands;
  for (Value* source : sources) {
    const int64_t first = chain.first_columns.emplace_back(first_column_of(*source, shape));
    operands.push_back(first == ElementChain::kWhole ? source : source->producer->inputs[0]);
    if (first != ElementChain::kWhole) chain.width = *shape.back().known();
  }
  if (steps.size() == 1 && chain.width == 0) return {};
  for (const Node* step : steps) {
    chain.functions += chain.functions.empty() ? "" : " ";
    chain.functions += step->op.as<Activation>() ? step->op.as<Activation>()->function : step->op.name();
    for (const Value* input : {step->inputs.front(), step->inputs.back()})
      chain.sources.push_back(std::ranges::find(sources, input) - sources.begin());
    sources.push_back(step->outputs[0]);
  }
  return graph.add_node(chain, operands);
}

}  // namespace

TensorType ElementChain::infer(OperandTypes in) const {
  Shape shape;
  for (size_t index = 0; index < in.size(); ++index)
    shape = broadcast(shape, first_columns[index] == kWhole ? in[index]->shape : with_width(*in[index], width).shape);
  return {DType::f32, shape};
}

void fuse_chains(Graph& graph) {
  const auto chains = find_chains(graph);
  rewrite_nodes(graph, [&](const Node& node) {
    const auto found = node.outputs.empty() ? chains.end() : chains.find(node.outputs[0]);
    return found == chains.end() ? Values{} : add_chain(graph, found->second.nodes);
  });
}

}  // namespace planish::cpu
