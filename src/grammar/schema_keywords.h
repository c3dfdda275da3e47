#pragma once

#include "base/json.h"

// What can be said of a JSON Schema without a grammar.

namespace planish {

/// Without its annotations. Throws for a keyword that cannot be enforced.
OrderedJson enforced_keywords(const OrderedJson& schema);

/// One schema that asks what both do. `first` has only enforced keywords. Throws if they cannot be joined.
OrderedJson merged_schema(OrderedJson first, const OrderedJson& second);

/// Whether a value has a type, a size and a length that the schema allows.
bool is_within_bounds(const OrderedJson& schema, const OrderedJson& value);

}  // namespace planish
