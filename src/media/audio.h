#pragma once

#include <vector>

#include "base/file.h"

namespace planish {

inline constexpr int64_t kMaxAudioHours = 6;

/// Any file that libsndfile reads, as the mean of its channels at `rate` samples a second.
std::vector<float> read_audio(const Path& path, int64_t rate);

}  // namespace planish
