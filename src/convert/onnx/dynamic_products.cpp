#include "convert/onnx/dynamic_products.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

namespace planish::onnx {
namespace {

class NodeIndex {
 public:
  explicit NodeIndex(const GraphProto& graph) {
    for (const ValueProto& output : graph.outputs) ++uses_[output.name];
    for (const NodeProto& node : graph.nodes) {
      for (const std::string_view input : node.inputs) ++uses_[input];
      for (const std::string_view output : node.outputs) makers_[output] = &node;
    }
  }

  /// Null unless a standard node of that type, with at least so many inputs, makes the value.
  const NodeProto* maker(std::string_view value, std::string_view type, size_t inputs) const {
    const auto found = makers_.find(value);
    const NodeProto* node = found == makers_.end() ? nullptr : found->second;
    return node && node->domain.empty() && node->type == type && node->inputs.size() >= inputs ? node : nullptr;
  }
  bool has_one_use(std::string_view value) const { return uses_.at(value) == 1; }

 private:
  std::unordered_map<std::string_view, const NodeProto*> makers_;
  std::unordered_map<std::string_view, int> uses_;
};

struct DynamicProduct {
  const NodeProto* cast;
  const NodeProto* sums;
  NodeProto joined;
};

std::optional<DynamicProduct> product_ending_in(const NodeProto& last, const NodeIndex& index) {
  if (last.full_type() != "Mul" || last.inputs.size() != 2) return std::nullopt;
  const NodeProto* cast = index.maker(last.inputs[0], "Cast", 1);
  const NodeProto* scales = index.maker(last.inputs[1], "Mul", 2);
  const NodeProto* sums = cast ? index.maker(cast->inputs[0], "MatMulInteger", 3) : nullptr;
  const NodeProto* codes = sums ? index.maker(sums->inputs[0], "DynamicQuantizeLinear", 1) : nullptr;
  if (!codes || !scales || !index.has_one_use(last.inputs[0]) || !index.has_one_use(cast->inputs[0]) ||
      codes->outputs != std::vector{sums->inputs[0], scales->inputs[0], sums->inputs[2]})
    return std::nullopt;
  NodeProto joined{
      last.name,   "DynamicQuantizeMatMul", "com.microsoft", "", {codes->inputs[0], sums->inputs[1], scales->inputs[1]},
      last.outputs};
  if (sums->inputs.size() > 3) joined.inputs.push_back(sums->inputs[3]);
  return DynamicProduct{cast, sums, joined};
}

bool has_subgraph(const NodeProto& node) {
  return std::ranges::any_of(node.attributes,
                             [](const AttributeProto& attribute) { return attribute.graph.has_value(); });
}

}  // namespace

std::vector<NodeProto> with_dynamic_products(const GraphProto& graph) {
  // A subgraph could read a value that is about to go.
  if (!std::ranges::count(graph.nodes, "MatMulInteger", &NodeProto::type) ||
      std::ranges::any_of(graph.nodes, has_subgraph))
    return {};
  const NodeIndex index(graph);
  std::unordered_set<const NodeProto*> absorbed;
  std::unordered_map<const NodeProto*, NodeProto> replaced;
  for (const NodeProto& node : graph.nodes) {
    if (std::optional<DynamicProduct> product = product_ending_in(node, index)) {
      absorbed.insert({product->cast, product->sums});
      replaced.emplace(&node, std::move(product->joined));
    }
  }
  std::vector<NodeProto> nodes;
  for (const NodeProto& node : graph.nodes)
    if (!absorbed.contains(&node)) nodes.push_back(replaced.contains(&node) ? replaced.at(&node) : node);
  return nodes;
}

}  // namespace planish::onnx
