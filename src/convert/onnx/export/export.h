#pragma once

#include "convert/bundle.h"

namespace planish {

struct OnnxExportOptions {
  /// 0 for 17, or the lowest above it that the graph needs.
  int64_t opset = 0;
  /// More weights than this go into onnx_data_path(). Protobuf cannot read a message of 2 GiB.
  uint64_t max_embedded_bytes = 1'500'000'000;
};

inline Path onnx_data_path(Path model) { return model += ".data"; }

/// Returns the size of what it wrote.
uint64_t export_onnx(const Bundle& bundle, const Path& path, const OnnxExportOptions& options = {});

}  // namespace planish
