#include "backends/pim/operators.h"

#include <ranges>
#include <unordered_map>
#include <unordered_set>

#include "compiler/fused_linear.h"
#include "compiler/kernel_helpers.h"
#include "compiler/weights.h"
#include "ir/rewrite.h"
#include "ops/elementwise.h"

namespace planish::pim {
namespace {

// More would make the first result wait for too many others.
constexpr size_t kMostMembers = 8;

bool is_plain_product(const FusedLinear& op, const Values& operands) {
  const auto extras = std::span(operands).first(FusedLinear::kFirstWeight).subspan(1);
  return std::ranges::count(extras, nullptr) == std::ssize(extras) && op.rotation_block == 0 &&
         op.input_encoding.is_plain() && !op.gated && (op.activation.empty() || op.activation == "relu");
}

bool has_kernel_for(const Backend& host, const Value& weight) {
  Graph probe;
  Value* x = probe.add_input("x", {DType::f32, {1, weight.shape()[1]}});
  probe.add_output("y", probe.add(Linear{}, {x, probe.add_constant(weight.name, weight.constant)}));
  host.fuse_weighted(probe);
  return std::ranges::any_of(probe.nodes(), [](const Node& node) { return node.op.as<FusedLinear>() != nullptr; });
}

struct Group {
  /// The number of the node that it goes in front of.
  size_t place;
  std::vector<Node*> members;
};

std::vector<Group> groups_among(const std::vector<Node*>& nodes) {
  // Where each node's results are there: twice the number of the node in front of which, and one more after a group.
  std::unordered_map<const Node*, size_t> ready;
  std::vector<Group> groups;
  for (size_t index = 0; index < nodes.size(); ++index) {
    Node* node = nodes[index];
    ready[node] = 2 * (index + 1);
    const FusedLinear* linear = node->op.as<FusedLinear>();
    if (!linear || linear->backend != "pim") continue;
    const Node* maker = node->inputs[0]->producer;
    const size_t earliest = maker ? ready.at(maker) : 0;
    if (groups.empty() || earliest > 2 * groups.back().place || groups.back().members.size() == kMostMembers)
      groups.push_back({std::max(earliest / 2, groups.empty() ? 0 : groups.back().place)});
    groups.back().members.push_back(node);
    ready[node] = 2 * groups.back().place + 1;
  }
  return groups;
}

std::optional<int64_t> function_in_any_type(const Node& node) {
  const Activation* activation = node.op.as<Activation>();
  const std::string_view name = activation && activation->kind() == ActivationKind::relu ? "Relu" : node.op.name();
  if (name != Add::kName && name != Mul::kName && name != "Relu") return std::nullopt;
  return name == Add::kName ? kSum : name == Mul::kName ? kProduct : kRelu;
}

std::optional<int64_t> function_of(const Node& node) {
  return takes_plain_f32(node) ? function_in_any_type(node) : std::nullopt;
}

struct Tree {
  Elements op;
  Values operands;
  std::vector<const Node*> nodes;

  void add(const Node& node) {
    nodes.push_back(&node);
    for (Value* input : node.inputs) {
      const Node* maker = input->producer;
      const bool is_inner = maker && function_of(*maker) && input->users.size() == 1 && input->output_places.empty() &&
                            input->shape() == node.outputs[0]->shape() && nodes.size() < kLongestFormula;
      if (is_inner) {
        add(*maker);
      } else {
        op.formula.push_back(std::ssize(operands));
        operands.push_back(input);
      }
    }
    op.formula.push_back(function_of(node).value());
  }
};

}  // namespace

Types Products::infer(OperandTypes in) const {
  Types types;
  for (const int64_t count : layers) {
    for (int64_t layer = 0; layer < count; ++layer)
      types.push_back(Linear{}.infer(std::array{in[0], in[1 + 2 * layer], in[2 + 2 * layer]}));
    in = in.subspan(1 + 2 * count);
  }
  return types;
}

TensorType Elements::infer(OperandTypes in) const {
  TensorType type{DType::f32};
  for (const TensorType* operand : in) type.shape = broadcast(type.shape, operand->shape);
  return type;
}

void gather_products(Graph& graph, const Backend& host) {
  WeightFinder().run(graph);  // for weights that have only now been folded
  // A bias that is computed becomes the host's, and leaves the product to the device.
  rewrite_nodes(graph, [&](const Node& node) -> Values {
    if (!node.op.as<Linear>() || !node.inputs[1]->constant || !node.inputs[2] || node.inputs[2]->constant) return {};
    return {graph.add(Add{}, {graph.add(Linear{}, {node.inputs[0], node.inputs[1]}), node.inputs[2]})};
  });
  const auto holds = [&](const Value& weight) {
    return weight.constant && weight.constant->size() > 0 && has_kernel_for(host, weight);
  };
  fuse_linears(graph, {"pim", holds, is_plain_product});
  std::vector<Node*> nodes;
  for (Node& node : graph.nodes()) nodes.push_back(&node);
  for (const auto& [place, members] : groups_among(nodes)) {
    Products op;
    Values operands;
    for (const Node* member : members) {
      op.layers.push_back(std::ssize(member->outputs));
      op.has_relu.push_back(!member->op.as<FusedLinear>()->activation.empty());
      operands.push_back(member->inputs[0]);
      operands.insert(operands.end(), member->inputs.begin() + FusedLinear::kFirstWeight, member->inputs.end());
    }
    const Graph::InsertionPoint early(graph, *nodes[place]);
    const Values results = graph.add_node(op, operands);
    for (size_t index = 0; const Node* member : members)
      for (Value* output : member->outputs) graph.replace(output, results[index++]);
  }
  graph.remove_unused();
}

void gather_elements(Graph& graph, const std::function<bool(const Elements&, const Values&, Value&)>& wants) {
  rewrite_nodes(graph,
                [&](const Node& node) { return function_in_any_type(node) ? computed_in_f32(graph, node) : Values{}; });
  std::unordered_set<const Node*> offered;
  std::vector<Node*> nodes;
  for (Node& node : graph.nodes()) nodes.push_back(&node);
  for (Node* node : std::views::reverse(nodes)) {
    if (!function_of(*node) || offered.contains(node)) continue;
    Tree tree;
    tree.add(*node);
    offered.insert(tree.nodes.begin(), tree.nodes.end());
    if (!wants(tree.op, tree.operands, *node->outputs[0])) continue;
    const Graph::InsertionPoint here(graph, *node);
    Value* result = graph.add(tree.op, tree.operands);
    // Broadcasting in another order may leave other lengths unknown, which the users' types would not know of.
    if (result->shape() == node->outputs[0]->shape()) graph.replace(node->outputs[0], result);
  }
  graph.remove_unused();
}

}  // namespace planish::pim
