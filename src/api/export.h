#pragma once

#include "convert/bundle.h"
#include "planish/model.h"

namespace planish {

/// Throws if writing `output` would replace one of the files.
void require_not_an_input(const Path& output, const std::vector<Path>& inputs);

/// Throws for a TensorRT engine.
void require_graph(const Bundle& bundle);

/// In the format that the extension names. Returns the bytes written.
uint64_t save_bundle(const Bundle& bundle, const Path& path, const SaveOptions& options);

}  // namespace planish
