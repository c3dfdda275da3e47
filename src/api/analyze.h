#pragma once

#include "planish/quantize.h"

namespace planish {

/// For the command and the Python package, which ship with the library, so this is no promise. It makes the fixed grids
/// that quantize() would, writes nothing, and gives what each costs as a JSON object.
PLANISH_API std::string analyze_to_json(const std::string& model, const QuantizeOptions& options);

}  // namespace planish
