#pragma once

#include "compiler/program.h"

namespace planish {

/// Folds constants, lets the back end fuse, and decomposes the operators that it lacks.
void optimize(Graph& graph, const Backend& backend);

/// Picks kernels and plans memory for an optimized graph.
Program lower(const Graph& graph, Backend& backend);

inline std::shared_ptr<const Program> compile(Graph graph, Backend& backend) {
  optimize(graph, backend);
  return std::make_shared<const Program>(lower(graph, backend));
}

}  // namespace planish
