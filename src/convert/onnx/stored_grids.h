#pragma once

#include <unordered_map>

#include "convert/onnx/call.h"
#include "ops/grid.h"

namespace planish::onnx {

/// Finds the fixed grids of a QDQ file as its main graph is imported, so that its products can run in integers.
class StoredGrids {
 public:
  /// For each node that has been translated. Turns the result of a pair of QuantizeLinear and DequantizeLinear on an
  /// activation into that of one Encode.
  void follow(Graph& graph, const NodeProto& node, const Items& inputs, Items& outputs);
  /// Once layers are recognized: if there were such pairs, weights that were decoded get their codes back.
  void restore(Graph& graph) const;

 private:
  struct Quantized {
    Value* source;
    Grid grid;
  };

  std::unordered_map<const Value*, Quantized> by_codes_;
  /// Under each name that the decoded constant may come to have.
  std::map<std::string, Grid> of_constants_;
  bool has_pairs_ = false;
};

}  // namespace planish::onnx
