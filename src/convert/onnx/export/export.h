#pragma once

#include "convert/bundle.h"

namespace planish {

struct OnnxExportOptions {
  /// 0 for 17, or the lowest above it that the graph needs.
  int64_t opset = 0;
  /// More weights than this go into onnx_data_path(). Protobuf cannot read a message of 2 GiB.
  uint64_t max_embedded_bytes = 1'500'000'000;
  /// Allows MatMulNBits, which only ONNX Runtime is sure to have.
  bool may_use_microsoft_operators = false;
};

inline Path onnx_data_path(Path model) { return model += ".data"; }

/// The model's own graph, less any rounding of activations that only planish's kernels gain by.
inline const Graph& graph_to_export(const Bundle& bundle) {
  return bundle.unrounded ? *bundle.unrounded : bundle.graph;
}
/// The most tokens that a graph with a past can take: beyond length_boundary() that past would no longer hold.
int64_t context_with_past(const Bundle& bundle);
/// The graph that users of ONNX expect: a language model's takes a past.
Graph usual_onnx_form(const Bundle& bundle);

/// Writes `graph` as it is, with the facts and the tokenizer of `bundle`. Returns the size of what it wrote.
uint64_t export_onnx(const Graph& graph, const Bundle& bundle, const Path& path, const OnnxExportOptions& options = {});
inline uint64_t export_onnx(const Bundle& bundle, const Path& path, const OnnxExportOptions& options = {}) {
  return export_onnx(usual_onnx_form(bundle), bundle, path, options);
}
/// About what that would write. The graph's weights need no data.
uint64_t onnx_bytes(const Graph& graph, const Bundle& bundle, const OnnxExportOptions& options);

/// Writes engine_wrapper_path(engine), with the inputs, outputs, facts and tokenizer of `source`.
void write_engine_wrapper(const Bundle& source, const Path& engine, const std::string& precision);

}  // namespace planish
