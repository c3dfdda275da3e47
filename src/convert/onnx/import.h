#pragma once

#include <set>

#include "convert/bundle.h"

namespace planish {

inline constexpr int64_t kNewestOnnxOpset = 29;

/// Messages call the file `name`.
Bundle import_onnx(const Path& path, const std::string& name);

std::set<std::string> onnx_operators();

}  // namespace planish
