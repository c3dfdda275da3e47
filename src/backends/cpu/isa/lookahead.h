#pragma once

#include "backends/cpu/layouts.h"

#define PLANISH_UNROLL _Pragma("GCC unroll 32")
#define PLANISH_KEEP_ROLLED _Pragma("GCC unroll 1")

namespace planish::cpu {

/// Spreads a Lookahead over the turns of a loop. Asking for it all at once would stall until most had arrived.
class Fetcher {
 public:
  Fetcher(Lookahead ahead, int64_t turns)
      : next_(ahead.data),
        stride_(turns > 0 ? static_cast<uint32_t>(ahead.bytes + turns - 1) / static_cast<uint32_t>(turns) : 0) {}

  __attribute__((always_inline)) void turn() {
    PLANISH_KEEP_ROLLED
    for (uint32_t done = 0; done < stride_; done += kLineBytes) __builtin_prefetch(next_ + done, 0, 2);
    next_ += stride_;
  }

 private:
  const uint8_t* next_;
  uint32_t stride_;
};

/// Results lie a row apart, where the hardware sees no stream.
template <int kRows>
__attribute__((always_inline)) inline void fetch_results(const StripResult& to, int64_t first_row) {
  for (const ConstRows& rows : to.soon) {
    if (!rows.data) continue;
    PLANISH_UNROLL
    for (int line = 0; line < 2 * kRows; ++line)
      __builtin_prefetch(rows.row(first_row + line / 2) + line % 2 * kPanelWidth, 0, 2);
  }
}

/// Weights that are read once, in order, are asked for this far ahead.
inline constexpr int64_t kStreamBytesAhead = 3072;

/// A Fetcher for such a stream, which each turn takes `kBytes` of.
template <int64_t kBytes>
class StreamFetcher {
 public:
  explicit StreamFetcher(const uint8_t* stream) : next_(stream + kStreamBytesAhead) {}

  __attribute__((always_inline)) void turn() {
    PLANISH_UNROLL
    for (int64_t done = 0; done < kBytes; done += kLineBytes) __builtin_prefetch(next_ + done, 0, 2);
    next_ += kBytes;
  }

 private:
  const uint8_t* next_;
};

}  // namespace planish::cpu
