#pragma once

#include "convert/bundle.h"
#include "hub/locate.h"

namespace planish {

/// Whether it is a file of PyTorch or Keras, or a SavedModel's folder.
bool is_framework_model(const Path& path);

/// Has the Python package turn such a model, or a checkpoint folder, into ONNX, and imports that. The conversion is
/// kept in the user's cache. `description` completes "NAME is", for the error when the package is absent.
Bundle import_foreign(const std::string& model, const ModelLocation& location, std::string_view description,
                      Contents contents, bool trusts_code);

/// Names the Python that has the package, in place of $PLANISH_PYTHON. Call it before any model is loaded.
void set_converter_python(std::string python);

}  // namespace planish
