#pragma once

#include "formats/gguf.h"
#include "models/decoder.h"

namespace planish {

struct GgufDescription {
  std::string model_type;  ///< transformers' name for the family
  DecoderSpec spec;
};

/// The native family that a file's metadata describes, adjusted to how GGUF stores its weights. Throws for an
/// architecture or a key that planish cannot honour.
GgufDescription describe_gguf(const GgufFile& file);

}  // namespace planish
