#pragma once

#include "base/json.h"
#include "planish/quantize.h"

// A written model beside its source, as `quantize` and `compress` show it.

namespace planish::cli {

/// Adds to the header in `json`.
OrderedJson comparison_json(OrderedJson json, const std::string& source, const QuantizeReport& report);

/// Each of `own_rows` is a label, a figure before and one after.
std::string comparison_card(const QuantizeReport& report, const std::vector<std::vector<std::string>>& own_rows);

}  // namespace planish::cli
