#pragma once

#include "convert/onnx/document.h"
#include "sim/runtime_config.h"

namespace planish::sim {

/// Of each channel of a product's result.
struct ChannelMoments {
  std::vector<float> means;
  std::vector<float> deviations;
};

/// The name of a product's bias, or the one that it would get.
inline std::string bias_name(const Node& product) {
  return product.inputs[2] ? product.inputs[2]->name : product.inputs[1]->name + ".bias";
}

/// A float model with a Mark on every tensor but the weights and biases of its products, whose filters are matrices.
struct MarkedModel {
  struct HeldConstant {
    Constant numbers;
    /// What its users read: the constant, or its mark.
    const Value* value;
    /// The one node whose weight it is; null if it has other users.
    const Node* product = nullptr;
  };
  /// How an ONNX file stores a constant.
  struct Layout {
    Index shape;
    DType dtype = DType::f32;
    /// The file's matrix is the graph's, transposed.
    bool is_turned = false;
    /// For a weight: its node's place.
    size_t node = 0;
  };

  Graph graph;
  Outline outline;
  std::map<std::string, HeldConstant> constants;
  /// By the names of weights. A folded batch norm tells them.
  std::map<std::string, ChannelMoments> moments;
  /// Those that a source which was rounded already had.
  std::map<std::string, Grid> stored_grids;

  // For an ONNX file that is taken as it was written.
  std::shared_ptr<onnx::Document> document;
  /// The rewiring that folding has done, and the constants that it has changed.
  std::map<size_t, onnx::Document::Wiring> rewired;
  Names folded;
  std::map<std::string, Layout> layouts;

  /// Once the graph has its marks and names.
  void find_constants();
  /// Whether it has one that is its own, or could be given one.
  bool can_change_bias(const Node& product) const;
  Tensor in_source_layout(const std::string& name, const Tensor& numbers) const;
};

MarkedModel mark_onnx(const Path& file, const RuntimeConfig& config, bool folds_batch_norms);

/// Each node is a step. With `unties`, a table that is also a product's weight becomes two constants.
MarkedModel mark_graph(const Graph& model, bool unties = false);

}  // namespace planish::sim
