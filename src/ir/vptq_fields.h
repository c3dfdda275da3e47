#pragma once

#include <cstdint>

namespace planish {

/// Field `index` of a stream that fills its words from their lowest bits.
constexpr uint32_t vptq_field(const uint32_t* words, int64_t index, int bits) {
  const int64_t first = index * bits;
  const uint64_t both = words[first / 32] | uint64_t{words[(first + bits - 1) / 32]} << 32;
  return static_cast<uint32_t>(both >> first % 32 & ((uint64_t{1} << bits) - 1));
}

/// Into a stream of zeros.
constexpr void put_vptq_field(uint32_t* words, int64_t index, int bits, uint32_t field) {
  const int64_t first = index * bits;
  const uint64_t both = uint64_t{field} << first % 32;
  words[first / 32] |= static_cast<uint32_t>(both);
  words[(first + bits - 1) / 32] |= both >> 32;
}

}  // namespace planish
