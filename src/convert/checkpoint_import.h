#pragma once

#include "convert/bundle.h"
#include "hub/locate.h"

namespace planish {

bool is_adapter(const ModelLocation& location);

/// Imports a transformers checkpoint or a LoRA adapter: a folder, or a PyTorch file beside a config.json. The weights
/// of `model` are fetched only once its config is known to be supported. An architecture that is not native goes
/// through import_foreign().
Bundle import_checkpoint(const std::string& model, const ModelLocation& location, Contents contents,
                         const RuntimeOptions& options);

}  // namespace planish
