#pragma once

#include "base/file.h"
#include "convert/onnx/export/messages.h"

namespace planish::onnx {

/// `head` gives all that comes before the fields of a graph of that many bytes. If the initializers take more than
/// `max_embedded_bytes`, they go into onnx_data_path(). Returns the size of what it wrote.
uint64_t write_model_file(const std::function<std::string(uint64_t)>& head, const std::string& graph,
                          const std::vector<Initializer>& initializers, const Path& path, uint64_t max_embedded_bytes);

}  // namespace planish::onnx
