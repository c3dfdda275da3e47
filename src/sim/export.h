#pragma once

#include "convert/bundle.h"
#include "sim/simulation.h"

namespace planish::sim {

/// The graph to save or to export as QDQ.
Graph finished_graph(Simulation& simulation);

/// The float model, with the constants that methods chose. One that came as ONNX keeps its nodes and names. `about` has
/// the facts and the tokenizer.
void write_float_onnx(Simulation& simulation, const Bundle& about, const Path& path);

inline Path encodings_path(Path model) { return model.replace_extension(".encodings"); }

/// That, and encodings_path() beside it. Both appear, or neither.
void write_with_encodings(Simulation& simulation, const Bundle& about, const Path& path, std::string_view version,
                          bool writes_model = true);

}  // namespace planish::sim
