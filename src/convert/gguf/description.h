#pragma once

#include "formats/gguf.h"
#include "models/decoder.h"

namespace planish {

struct GgufDescription {
  std::string model_type;  ///< transformers' name for the family
  std::string config;
  DecoderSpec spec;
};

/// A file does not hold the scale of the scores. That of Gemma's 27B models, known by their depth, follows from the
/// width over the heads, and all others from the size of a head.
bool scales_scores_by_width(std::string_view architecture, double layers);

/// The native family that a file's metadata describes, adjusted to how GGUF stores its weights. Throws for an
/// architecture or a key that planish cannot honour.
GgufDescription describe_gguf(const GgufFile& file);

}  // namespace planish
