#pragma once

#include "base/file.h"
#include "media/log_mel.h"

namespace planish {

/// How the checkpoint's feature extractor frames sound for `features` [batch, bins, frames]. A rate of 0 if it has
/// none.
Framing framing_of_checkpoint(const Path& folder, int64_t bins, int64_t frames);

}  // namespace planish
