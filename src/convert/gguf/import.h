#pragma once

#include "convert/bundle.h"
#include "hub/locate.h"

namespace planish {

/// Imports a GGUF file, or the split model that it is any part of.
Bundle import_gguf(const std::string& model, const ModelLocation& location, Contents contents);

/// The same for parts that have been found already.
Bundle import_gguf_parts(const std::vector<Path>& parts, const ModelLocation& location, Contents contents);

}  // namespace planish
