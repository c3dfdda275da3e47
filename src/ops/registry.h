#pragma once

#include "ir/op.h"

namespace planish {

/// Every operator that a stored graph may hold, with default attributes.
const std::vector<Op>& stored_operators();

}  // namespace planish
