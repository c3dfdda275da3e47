#pragma once

#include "ir/rewrite.h"

namespace planish {

/// Rules that find LayerNorm, RmsNorm, GELU and SiLU as exporters spell them out.
std::vector<Rule> spelling_rules();

}  // namespace planish
