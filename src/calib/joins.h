#pragma once

#include "ir/graph.h"
#include "ops/elementwise.h"

namespace planish {

/// The sum of its own shape that alone reads a layer's result, or null. A layer that is watched there also makes up for
/// the drift of what it joins.
inline Value* sum_joined_by(const Value& result) {
  const Node* user = result.users.size() == 1 ? result.users[0] : nullptr;
  const bool joins = user && user->op.name() == Add::kName && user->outputs[0]->shape() == result.shape();
  return joins ? user->outputs[0] : nullptr;
}

}  // namespace planish
