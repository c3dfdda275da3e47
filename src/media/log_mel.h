#pragma once

#include <span>

#include "base/tensor.h"
#include "base/thread_pool.h"

namespace planish {

/// How sound is cut into frames. Lengths are in samples.
struct Framing {
  int64_t rate = 0;  ///< 0 for a model that takes no sound.
  int64_t window = 0;
  int64_t hop = 0;

  bool is_usable() const {
    return rate >= 1000 && rate <= 192'000 && window >= 16 && window <= 8192 && hop >= 16 && hop <= window;
  }
};

/// Whisper's features, as f32 [bins, samples / hop]. There must be more samples than a window has.
Tensor log_mel_spectrogram(std::span<const float> samples, const Framing& framing, int64_t bins, ThreadPool& threads);

}  // namespace planish
