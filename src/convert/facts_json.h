#pragma once

#include "base/json.h"
#include "convert/bundle.h"

namespace planish {

/// All but the measurements, which are written last.
Json facts_to_json(const ModelFacts& facts);
/// Throws nlohmann's exceptions too.
ModelFacts facts_from_json(const Json& json);

}  // namespace planish
