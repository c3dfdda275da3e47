#pragma once

#include <unordered_set>

#include "compiler/filters.h"

namespace planish {

/// The widest input whose Hessian is factored when the user gave no data. That takes the cube of it.
inline constexpr int64_t kWidestUnaskedHessian = 6144;

/// The node's weight, if it is a constant f32 matrix whose rows the node multiplies or looks up.
Value* weight_of(const Node& node);

/// For a shell pattern.
bool name_holds(const Value& weight, const std::string& pattern);

/// A stretch of a graph between two narrow cuts, where one activation carries all that the weights before it did.
struct Block {
  Value* input = nullptr;  ///< Null for the first block.
  Value* output = nullptr;
  std::vector<const Node*> weighted_nodes;
  bool is_last = false;

  /// The block alone. Its inputs are the model's and then `input`; its outputs are `output` and then `taps`.
  /// What depends on no weight, such as positions, is computed again.
  Graph graph(const Graph& model, const Values& taps = {}) const;
};

/// The smallest blocks, in order, that each hold a weight. The last one ends at the graph's first output.
std::vector<Block> find_blocks(const Graph& model);

/// The outputs on which a change of any weight shows: each that has a weight which those before it lack, floats first.
std::vector<Output> telling_outputs(const Graph& model);

/// The nodes that the outputs need if `given`, which may be null, is known.
std::unordered_set<const Node*> nodes_behind(std::span<const Output> outputs, const Value* given = nullptr);

}  // namespace planish
