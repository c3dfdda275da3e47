#pragma once

#include "formats/gguf.h"
#include "models/decoder.h"

namespace planish {

/// The file's weights under the names and in the row order of the checkpoint that `spec` describes. None is decoded.
Checkpoint gguf_checkpoint(const GgufFile& file, const DecoderSpec& spec);

/// A small tensor's numbers.
std::vector<float> gguf_numbers(const GgufFile& file, const std::string& name);

}  // namespace planish
