#pragma once

#include "planish/ops.h"

// Params as data, through the names that they know.

namespace planish::ops {

/// Empty if the enum has no such value.
std::string member_name(detail::Names names, int64_t value);

template <class Enum>
std::string member_name(Enum value) {
  return member_name(names_of(value), value);
}

/// "LinearOperation"
std::string operation_name(const Param& param);

/// Throws for a value that its enum lacks or that is its end marker, and for an integer beyond 32 bits.
void check_fields(const Param& param);

/// JSON that lists the shared enums, and each Param with its fields, their defaults, and the types that it holds.
PLANISH_API std::string schema_of_params();

/// `fields` is a JSON object with all of them, in which enums are numbers and floats are decimal strings.
PLANISH_API Param param_from_json(const std::string& type, const std::string& fields);

}  // namespace planish::ops
