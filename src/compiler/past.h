#pragma once

#include "ir/graph.h"

namespace planish {

inline constexpr const char* kWantedRows = "wanted_rows";
inline constexpr std::string_view kEncodedPrefix = "encoded.";

/// The inputs and outputs of a language model that takes its past keys and values and gives the present ones, under
/// the names of Optimum's exports. Places are among the graph's inputs or outputs.
struct PastInterface {
  struct Layer {
    size_t past;
    size_t present;
  };

  /// Nothing for any other graph.
  static std::optional<PastInterface> of(const Graph& graph);

  /// The graph's inputs for `tokens` [batch, length] after `before` others, with a past of length 0. Of the rows, only
  /// the last `wanted` need logits.
  std::vector<Tensor> inputs_for(const Tensor& tokens, int64_t before = 0, int64_t wanted = 1) const;

  std::vector<TensorType> types;  ///< Of all inputs.
  size_t tokens = 0;
  std::optional<size_t> mask;
  std::optional<size_t> positions;
  /// Only in what planish exports for another runtime to generate with.
  std::optional<size_t> wanted_rows;
  std::vector<size_t> encoded;
  /// Keys and values alike are [batch, heads, length, head size].
  std::vector<Layer> layers;
  int64_t vocabulary = 0;  ///< The logits are the first output.
};

}  // namespace planish
