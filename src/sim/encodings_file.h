#pragma once

#include "sim/simulation.h"

// AIMET's `.encodings` files: JSON that gives the grids of an ONNX model's tensors, by name.

namespace planish::sim {

/// `version` is 1.0.0 or 2.0.0. `exported` is the ONNX file that the text goes with.
std::string encodings_text(Simulation& simulation, const MarkedModel& exported, std::string_view version);

/// Reads versions 0.6.1 to 2.1.0, and leaves out biases of 32 bits, whose scales follow from the rest. A grid with
/// several entries has the axis 0, whatever its tensor's. Messages call the text `origin`.
std::map<std::string, Grid> parse_encodings(std::string_view text, const std::string& origin, Simulation& simulation);

}  // namespace planish::sim
