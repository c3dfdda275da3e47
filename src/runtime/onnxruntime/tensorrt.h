#pragma once

#include "base/file.h"
#include "ir/graph.h"
#include "planish/model.h"

namespace planish::ort {

/// What the TensorRT provider needs to build one engine as the session is made. `ports` has the file's inputs, and
/// `longest`, unless 0, is the most tokens that the model takes. `precision` is fp32, fp16, int8 or fp8.
std::map<std::string, std::string> engine_options(const Graph& ports, int64_t longest, const EngineOptions& options);

}  // namespace planish::ort
