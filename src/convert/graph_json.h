#pragma once

#include <functional>
#include <nlohmann/json_fwd.hpp>

#include "ir/graph.h"

namespace planish {

/// The graph's structure. Values are numbered: the inputs, then graph.constants(), then each node's results.
nlohmann::json graph_to_json(const Graph& graph);

/// Supplies the data of the constant with that place in graph.constants().
using ConstantReader =
    std::function<Constant(size_t index, const std::string& name, std::vector<int64_t> shape, Encoding)>;

/// Every node is checked as it is added.
Graph graph_from_json(const nlohmann::json& json, const ConstantReader& read_constant);

}  // namespace planish
