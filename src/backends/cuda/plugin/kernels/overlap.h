#pragma once

#include "backends/cuda/plugin/kernels/numbers.h"
#include "ir/overlap_code.h"

namespace planish::cuda {

/// The eight weights of a period of an OverlapCode, as bytes raised by 128. `books` are overlap_words(). The nibbles
/// are the period's own and those of the one before, with the earliest in the lowest bits.
PLANISH_DEVICE Words<2> overlap_period(const uint32_t* books, int density, uint32_t nibbles, uint32_t earlier,
                                       bool has_earlier) {
  Words<2> sums{0x80808080U, 0x80808080U};
  const uint32_t kept = has_earlier ? ~0U : 0;
  PLANISH_UNROLL_TWICE  // with more, the loads in flight spill registers
      for (int phase = 0; phase < density; ++phase, nibbles >>= 4, earlier >>= 4, books += 4 * OverlapCode::kEntries) {
    const Words<2> own = load_words<2>(books + 2 * (nibbles & 15));
    const Words<2> tail = load_words<2>(books + 2 * (OverlapCode::kEntries + (earlier & 15)));
    PLANISH_UNROLL
    for (int word = 0; word < 2; ++word) sums.at[word] += own.at[word] + (tail.at[word] & kept);
  }
  return sums;
}

}  // namespace planish::cuda
