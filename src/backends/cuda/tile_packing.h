#pragma once

#include <optional>
#include <vector>

#include "backends/cuda/jobs.h"
#include "ir/encoded_tensor.h"

namespace planish::cuda {

/// How a matrix of packed codes becomes Tiles. All its levels fold into one f32 scale for each output and, under that,
/// either planish's own integer scales, which stay exact, or f16 scales and offsets.
class TileLayout {
 public:
  /// Nothing unless it is a matrix of packed codes whose groups are multiples of 16.
  static std::optional<TileLayout> of(const EncodedTensor& weight);

  Tiles::Format format;
  int64_t strips = 0;
  int64_t steps = 0;
  /// Whether the codes, with the scale for each output, are the whole of the weights.
  bool has_bare_codes = false;

  /// Of one strip.
  int64_t code_words() const { return steps * format.bits * Tiles::kInputs; }
  int64_t level_words() const { return steps * std::max(format.spans, 1) * Tiles::kOutputs; }
  uint64_t bytes() const { return sizeof(uint32_t) * strips * (code_words() + level_words() + Tiles::kOutputs); }

  /// Fills one strip from its rows, which are not deferred.
  void pack(const EncodedTensor& rows, uint32_t* codes, uint32_t* levels, float* scales) const;

 private:
  float pack_nibbles(const EncodedTensor& rows, int64_t row, uint32_t* words, uint32_t* levels) const;
  /// False if a code is NaN.
  bool pack_codes_of(const EncodedTensor& rows, int64_t row, uint32_t* words) const;
  float pack_byte_scales(const EncodedTensor& rows, int64_t row, uint32_t* words) const;
  float pack_pairs(const EncodedTensor& rows, int64_t row, uint32_t* words) const;
};

/// An OverlapCode's books as u32 [phase][2][entry][2]: what each choice adds to its own period, and to the next. A word
/// is the sum of four signed bytes, each in its place, so that words can be added.
const Constant& overlap_words(int density);

}  // namespace planish::cuda
