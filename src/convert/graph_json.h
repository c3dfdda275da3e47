#pragma once

#include <functional>
#include <nlohmann/json_fwd.hpp>

#include "ir/graph.h"

namespace planish {

/// The graph's structure. Values are numbered: the inputs, then graph.constants(), then each node's results.
/// `stored` gets the constants whose data must be kept, those of subgraphs included, each once.
nlohmann::json graph_to_json(const Graph& graph, Values& stored);

struct StoredConstant {
  size_t index;  ///< In graph_to_json()'s list.
  std::string name;
  std::vector<int64_t> shape;
  Encoding encoding;
  /// Set for the types that safetensors lacks, whose elements are stored as u8.
  std::optional<DType> narrow_dtype;
};

/// Every node is checked as it is added.
Graph graph_from_json(const nlohmann::json& json, const std::function<Constant(const StoredConstant&)>& read_constant);

}  // namespace planish
