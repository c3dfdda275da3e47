#pragma once

#include "convert/bundle.h"
#include "convert/onnx/proto.h"

// What planish knows of a model besides its graph travels in the file's metadata_props.

namespace planish::onnx {

std::map<std::string, std::string> metadata_of(const ModelFacts& facts, const TokenizerFiles& tokenizer);

/// Leaves what the file does not say as it is.
void read_metadata(const ModelProto& model, Bundle& bundle);

}  // namespace planish::onnx
