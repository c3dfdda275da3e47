#pragma once

#include "ir/graph.h"

namespace planish {

/// The operator's results as constants of `graph`, if its operands are constant or its shape rule knows them whole.
/// Otherwise, or if an operand or a result has more than `max_elements`, nothing.
Values fold(Graph& graph, const Op& op, const Values& inputs, const Types& results, int64_t max_elements);

}  // namespace planish
