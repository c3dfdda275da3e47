#pragma once

#include "convert/bundle.h"
#include "convert/onnx/tensors.h"

namespace planish::onnx {

/// What can be told of a file without translating its operators.
struct Survey {
  /// How many weights have each type, by planish's names.
  std::map<std::string, int64_t> weights;
  /// Whether it has QuantizeLinear nodes.
  bool has_fixed_ranges = false;
  /// For an EPContext model: the file that holds the compiled graph, or empty if that is inside.
  std::optional<std::string> engine;

  /// Throws if a tensor lies outside the model's folder.
  Survey(const ModelProto& model, TensorReader& tensors);

 private:
  void add_graph(const GraphProto& graph, TensorReader& tensors, int depth);
  void add_nodes(const std::vector<NodeProto>& nodes, TensorReader& tensors, int depth);
  void add_tensor(Bytes message, TensorReader& tensors);

  int64_t packed_bits_ = 8;
};

/// Gives `graph`, which has its inputs, the outputs that the file declares, from one node that planish cannot run.
void add_declared_outputs(const GraphProto& proto, Graph& graph);

}  // namespace planish::onnx
