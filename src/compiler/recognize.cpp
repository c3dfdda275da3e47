#include "compiler/recognize.h"

#include "compiler/spellings.h"
#include "compiler/weights.h"
#include "ops/control_flow.h"

namespace planish {
namespace {

using Pass = std::function<void(Graph&)>;

void apply_throughout(Graph& graph, const Pass& pass);

// `operands` are those of the body's inputs. Constants among them, from `first_fixed` on, move into the body.
Subgraph rewritten_body(const Graph& body, std::span<Value* const> operands, size_t first_fixed, Values& kept,
                        const Pass& pass) {
  Graph copy = body.clone();
  size_t place = 0;
  for (size_t index = 0; index < operands.size(); ++index) {
    Value* operand = operands[index];
    if (index < first_fixed || !operand->constant || operand->type != copy.inputs()[place]->type) {
      kept.push_back(operand);
      ++place;
      continue;
    }
    copy.replace(copy.inputs()[place], copy.add_constant(operand->name, operand->constant));
    copy.remove_input(place);
  }
  apply_throughout(copy, pass);
  return std::make_shared<const Graph>(std::move(copy));
}

Values with_rewritten_bodies(Graph& graph, const Node& node, const Pass& pass) {
  const std::span<Value* const> operands = node.inputs;
  if (node.op.as<Loop>()) {
    Loop loop = *node.op.as<Loop>();
    Values kept;
    loop.body = rewritten_body(*loop.body, operands, Loop::kFirstCarried + loop.carried, kept, pass);
    return graph.add_node(loop, kept);
  }
  If branch = *node.op.as<If>();
  const size_t split = 1 + branch.if_true->inputs().size();
  Values kept{operands[0]};
  branch.if_true = rewritten_body(*branch.if_true, operands.first(split).subspan(1), 0, kept, pass);
  branch.if_false = rewritten_body(*branch.if_false, operands.subspan(split), 0, kept, pass);
  return graph.add_node(branch, kept);
}

// The graph comes before its bodies, so that they see what it has made constant.
void apply_throughout(Graph& graph, const Pass& pass) {
  pass(graph);
  const Node* added = nullptr;
  rewrite_nodes(graph, [&](const Node& node) {
    if (bodies_of(node.op).empty() || std::exchange(added, nullptr) == &node) return Values{};
    Values results = with_rewritten_bodies(graph, node, pass);
    added = results[0]->producer;
    return results;
  });
}

}  // namespace

void recognize_layers(Graph& graph) {
  {
    WeightFinder weights;
    apply_throughout(graph, [&](Graph& part) { weights.run(part); });
  }
  std::set<const EncodedTensor*> seen;
  std::set<Constant> shared;
  for (const Value* value : constants_within(graph))
    if (!seen.insert(value->constant.get()).second) shared.insert(value->constant);
  std::vector<Rule> rules = spelling_rules();
  std::ranges::move(channel_rules(shared), std::back_inserter(rules));
  apply_throughout(graph, [&](Graph& part) { rewrite(part, rules); });
}

}  // namespace planish
