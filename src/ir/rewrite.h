#pragma once

#include <functional>
#include <map>
#include <string_view>
#include <vector>

#include "ir/graph.h"

namespace planish {

/// A tree of operators to look for. A label that is used twice must stand for the same value or node both times.
struct Pattern {
  std::string_view label;
  std::string_view op;  ///< Empty matches any value.
  /// The leading operands; any after them are free. A commutative operator's are tried in both orders.
  std::vector<Pattern> operands;
  size_t result = 0;  ///< Which of the node's results the parent reads.
};

inline Pattern any_value(std::string_view label) { return {label}; }

template <class Definition>
Pattern op_node(std::string_view label, std::vector<Pattern> operands = {}, size_t result = 0) {
  return {label, Definition::kName, std::move(operands), result};
}

struct Match {
  Graph* graph;
  std::map<std::string_view, Value*> values;
  std::map<std::string_view, Node*> nodes;

  Value* operator[](std::string_view label) const { return values.at(label); }
  const Node& node(std::string_view label) const { return *nodes.at(label); }
  template <class Definition>
  const Definition& op(std::string_view label) const {
    return *node(label).op.as<Definition>();
  }
};

struct Rule {
  Pattern pattern;
  /// Adds nodes and returns what stands for each result of the pattern's root, or nothing to decline.
  std::function<Values(const Match&)> replacement;
};

/// Applies the rules until none fits. A match counts only if nothing outside it uses a value made inside it.
void rewrite(Graph& graph, const std::vector<Rule>& rules);

/// Offers each node in order to `replacement`, which answers as a Rule's does. The nodes it adds are offered too.
void rewrite_nodes(Graph& graph, const std::function<Values(Node&)>& replacement);

}  // namespace planish
