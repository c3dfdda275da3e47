#pragma once

#include "base/json.h"
#include "grammar/grammar.h"

namespace planish {

/// Texts that are valid by a JSON Schema, though not all of them: properties come in the schema's order, and if it
/// lists any there are no others. Throws for a keyword that cannot be enforced, and if no value is left.
Grammar::Language json_schema_language(Grammar& grammar, const OrderedJson& schema);

}  // namespace planish
