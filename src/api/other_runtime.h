#pragma once

#include "convert/bundle.h"
#include "runtime/onnxruntime/session.h"

// Models on ONNX Runtime and its providers.

namespace planish {

/// For a model that is no ONNX file: its decoder, with a past, and with logits only for the rows that are wanted.
Graph graph_to_generate_with(const Bundle& bundle);

/// Runs the model's ONNX file or engine as it is.
std::unique_ptr<Runner> open_session(const Bundle& bundle, ort::SessionSettings settings);
/// Exports a graph that was made from the model, and runs that.
std::unique_ptr<Runner> open_session(const Graph& graph, const Bundle& bundle, const ort::SessionSettings& settings);

/// Writes a TensorRT engine and its wrapper. Returns the engine's size.
uint64_t build_engine(const Bundle& bundle, const Path& path, const SaveOptions& options);

}  // namespace planish
