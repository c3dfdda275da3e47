#pragma once

#include "ir/op.h"

namespace planish {

/// The operators that a stored graph may hold besides those of the Elementwise family.
const std::vector<Op>& stored_operators();

/// The operator of that name, with default attributes, if a stored graph may hold it.
std::optional<Op> stored_operator(std::string_view name);

}  // namespace planish
