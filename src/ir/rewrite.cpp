#include "ir/rewrite.h"

#include <algorithm>
#include <unordered_set>

#include "base/error.h"

namespace planish {
namespace {

// Called with each way in which a pattern fits, until it accepts one.
using Accept = std::function<bool(const Match&)>;

bool match_node(const Pattern& pattern, Node& node, Match match, const Accept& accept);

bool match_value(const Pattern& pattern, Value* value, Match match, const Accept& accept) {
  if (!value) return false;
  if (pattern.op.empty()) return match.values.emplace(pattern.label, value).first->second == value && accept(match);
  Node* node = value->producer;
  return node && pattern.result < node->outputs.size() && node->outputs[pattern.result] == value &&
         match_node(pattern, *node, std::move(match), accept);
}

bool match_operands(std::span<const Pattern> patterns, std::span<Value* const> values, const Match& match,
                    const Accept& accept) {
  if (patterns.empty()) return accept(match);
  return match_value(patterns[0], values[0], match, [&](const Match& so_far) {
    return match_operands(patterns.subspan(1), values.subspan(1), so_far, accept);
  });
}

bool match_node(const Pattern& pattern, Node& node, Match match, const Accept& accept) {
  if (node.op.name() != pattern.op || node.inputs.size() < pattern.operands.size()) return false;
  if (match.nodes.emplace(pattern.label, &node).first->second != &node) return false;
  if (match_operands(pattern.operands, node.inputs, match, accept)) return true;
  return node.op.traits().commutative &&
         match_operands(pattern.operands, Values{node.inputs[1], node.inputs[0]}, match, accept);
}

bool is_self_contained(const Match& match, const Node& root) {
  const auto is_inside = [&](const Node* node) {
    return std::ranges::any_of(match.nodes, [&](const auto& entry) { return entry.second == node; });
  };
  for (const auto& [label, node] : match.nodes) {
    if (node == &root) continue;
    for (const Value* value : node->outputs)
      if (match.graph->is_output(value) || !std::ranges::all_of(value->users, is_inside)) return false;
  }
  return true;
}

}  // namespace

void rewrite_nodes(Graph& graph, const std::function<Values(Node&)>& replacement) {
  std::list<Node>& nodes = graph.nodes();
  std::unordered_set<const Node*> outdated;  // their types name unknowns that their operands no longer have
  const auto outdate_users = [&](const Value* value) { outdated.insert(value->users.begin(), value->users.end()); };
  for (auto next = nodes.begin(); next != nodes.end();) {
    check_interrupt();
    Node& node = *next;
    if (outdated.erase(&node) && graph.infer_again(node)) std::ranges::for_each(node.outputs, outdate_users);
    const size_t count_before = nodes.size();
    Values results;
    {
      const Graph::InsertionPoint here(graph, node);
      results = replacement(node);
    }
    const auto first_added = std::prev(next, static_cast<ptrdiff_t>(nodes.size() - count_before));
    ++next;
    if (results.empty()) continue;
    PLANISH_CHECK(results.size() == node.outputs.size());
    // A value stays valid when its node is removed; an iterator does not.
    Values added;
    for (auto it = first_added; it != node.position; ++it) added.push_back(it->outputs[0]);
    for (size_t index = 0; index < results.size(); ++index) {
      if (node.outputs[index]->shape() != results[index]->shape()) outdate_users(node.outputs[index]);
      graph.replace(node.outputs[index], results[index]);
    }
    graph.remove_if_unused(node);
    const auto survivor = std::ranges::find_if(added, [](const Value* value) { return value->producer != nullptr; });
    if (survivor != added.end()) next = (*survivor)->producer->position;
  }
  graph.remove_unused();
}

void rewrite(Graph& graph, const std::vector<Rule>& rules) {
  for (bool changed = true; changed;) {
    changed = false;
    rewrite_nodes(graph, [&](Node& node) {
      Values results;
      for (const Rule& rule : rules) {
        if (rule.pattern.op != node.op.name()) continue;
        const bool applied = match_node(rule.pattern, node, {&graph}, [&](const Match& match) {
          if (is_self_contained(match, node)) results = rule.replacement(match);
          return !results.empty();
        });
        changed |= applied;
        if (applied) break;
      }
      return results;
    });
  }
}

}  // namespace planish
