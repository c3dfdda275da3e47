#pragma once

#include "api/grid_settings.h"

namespace planish {

QuantizeReport quantize_on_grids(const std::string& model, GridSettings settings);

}  // namespace planish
