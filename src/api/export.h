#pragma once

#include "convert/bundle.h"
#include "planish/model.h"

namespace planish {

/// Throws if writing `output` would replace one of the files.
void require_not_an_input(const Path& output, const std::vector<Path>& inputs);

/// Throws for a TensorRT engine.
void require_graph(const Bundle& bundle);

bool has_rounded_weights(const Bundle& bundle);

/// Without a folder or an extension.
std::string source_stem(const Bundle& bundle);

/// "planish", "onnx", "gguf" or "engine" if the name has that ending, and otherwise empty.
std::string format_named_by(std::string_view name);

/// Whether the format is a folder for transformers.
inline bool is_checkpoint_format(std::string_view format) { return format == "compressed-tensors" || format == "vptq"; }

/// In the format that the options or the extension name. Returns the bytes written.
uint64_t save_bundle(const Bundle& bundle, const Path& path, const SaveOptions& options);

}  // namespace planish
