#pragma once

#include "base/file.h"
#include "base/tensor.h"

namespace planish {

inline constexpr int64_t kMaxImagePixels = 100'000'000;

/// A JPEG or PNG file as u8 [height, width, 3] in RGB. As PIL does, it ignores alpha, gamma and EXIF orientation.
Tensor read_image(const Path& path);

}  // namespace planish
