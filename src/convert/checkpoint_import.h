#pragma once

#include "convert/bundle.h"
#include "hub/locate.h"

namespace planish {

/// Imports a transformers checkpoint whose small files are at `location`. The weights of `model` are fetched only
/// once its config is known to be supported. An architecture that is not native goes through import_foreign().
Bundle import_checkpoint(const std::string& model, const ModelLocation& location, Contents contents,
                         const RuntimeOptions& options);

}  // namespace planish
