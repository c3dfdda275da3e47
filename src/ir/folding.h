#pragma once

#include "ir/graph.h"

namespace planish {

/// The operator's results as constants of `graph`, if its operands are constant or its shape rule knows them whole.
/// Otherwise, or if an operand or a result has more than `max_elements`, nothing.
Values fold(Graph& graph, const Op& op, const Values& inputs, const Types& results, int64_t max_elements);

/// Folds within a budget, so that a small file cannot make loading allocate without bound.
class ConstantFolder {
 public:
  /// Nothing if fold() declines, or the node's results are to be left to run time.
  Values fold(Graph& graph, const Node& node);

 private:
  static constexpr int64_t kMaxElementsEach = int64_t{1} << 24;
  int64_t elements_left_ = int64_t{1} << 28;
};

}  // namespace planish
