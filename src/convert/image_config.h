#pragma once

#include <string>

#include "base/file.h"

namespace planish {

/// How a checkpoint wants its images, as --preprocess takes it. Empty unless its config is timm's, or that of ViT's,
/// ConvNeXt's, BiT's or CLIP's processor, and says nothing that planish cannot honour.
std::string preprocess_of_checkpoint(const Path& folder);

}  // namespace planish
