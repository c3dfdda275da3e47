#pragma once

#include <functional>
#include <map>

#include "ir/graph.h"

// The executor runs these itself, so they have no kernels.

namespace planish {

/// (condition, the inputs of `if_true`, the inputs of `if_false`)
struct If {
  static constexpr std::string_view kName = "If";
  static constexpr OpTraits kTraits{.variadic = true};
  Subgraph if_true;
  Subgraph if_false;

  void fields(auto visit) {
    visit("if_true", if_true);
    visit("if_false", if_false);
  }
  Types infer(OperandTypes in) const;
};

/// (optional count, optional condition, the carried values, the body's other inputs). The body takes the same, with the
/// iteration's number for the count. It gives the next condition, the next carried values, and values to stack.
/// The loop gives the last carried values and the stacks. The last `joined` of those get no new axis: their slices are
/// joined along the first, which may vary in length.
struct Loop {
  static constexpr std::string_view kName = "Loop";
  static constexpr OpTraits kTraits{.required = 0, .optional = 2, .variadic = true};
  enum Operand { kCount, kCondition, kFirstCarried };
  Subgraph body;
  int64_t carried = 0;
  int64_t joined = 0;

  void fields(auto visit) {
    visit("body", body);
    visit("carried", carried);
    visit("joined", joined);
  }
  Types infer(OperandTypes in) const;
};

/// Empty unless the operator is one of these.
std::vector<Subgraph> bodies_of(const Op& op);
/// Those of the graph, and then of its bodies at any depth.
Values constants_within(const Graph& graph);

/// A Subgraph under construction.
class Body {
 public:
  Body() { graph_.fold_while_building(); }

  Graph& graph() { return graph_; }
  /// What stands for a value of the enclosing graph in here.
  Value* capture(Value* outer);
  /// The outer values that capture() has made inputs of, in order.
  const Values& captured() const { return captured_; }
  Subgraph finish(const Values& results);

 private:
  Graph graph_;
  Values captured_;
  std::map<const Value*, Value*> inner_;
};

/// `build` is given the body's first inputs and returns its outputs; see Loop. It is called again if a carried value
/// turns out to change its shape.
Values add_loop(Graph& graph, Value* count, Value* condition, const Values& carried,
                const std::function<Values(Body&, const Values&)>& build, int64_t joined = 0);

}  // namespace planish
