#pragma once

#include <set>

#include "convert/bundle.h"
#include "hub/locate.h"

namespace planish {

inline constexpr int64_t kNewestOnnxOpset = 29;

/// The EPContext model through which ONNX Runtime loads a TensorRT engine.
inline Path engine_wrapper_path(Path engine) { return engine += ".onnx"; }

/// Messages call the file `name`.
Bundle import_onnx(const Path& path, const std::string& name, Contents contents = Contents::everything);
/// The same with any tokenizer and config that belongs to it. What a `model` on Hugging Face needs besides its file is
/// fetched.
Bundle import_onnx(const std::string& model, const ModelLocation& location, Contents contents);

std::set<std::string> onnx_operators();

}  // namespace planish
