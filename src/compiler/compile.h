#pragma once

#include "compiler/partition.h"
#include "compiler/program.h"

namespace planish {

/// Folds constants, lets the back end fuse, and decomposes the operators that it lacks.
void optimize(Graph& graph, const Backend& backend);

/// Divides an optimized graph between a device and its host, picks kernels and plans memory.
Program lower(Graph graph, Backend& backend, const Residence& residence = {});

inline std::shared_ptr<const Program> compile(Graph graph, Backend& backend, const Residence& residence = {}) {
  optimize(graph, backend);
  return std::make_shared<const Program>(lower(std::move(graph), backend, residence));
}

}  // namespace planish
