#pragma once

#include "base/json.h"
#include "sim/analysis.h"
#include "sim/mixed_precision.h"

// A simulation's parts as the Python package and the command's results have them.

namespace planish {

sim::Setup setup_from(const Json& json);
sim::Outline outline_from(const Json& json);
Json outline_json(const sim::Outline& outline);

Json quantizer_json(const sim::TensorQuantizer& quantizer);
/// The grid, changed in the fields that the patch has. It keeps its numbers only if its form stays.
Grid patched_grid(Grid grid, const Json& patch);

sim::Precision precision_from(const Json& json);
Json pareto_json(std::span<const sim::ParetoPoint> points);
OrderedJson analysis_json(const sim::Analysis& analysis);

}  // namespace planish
