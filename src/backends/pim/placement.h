#pragma once

#include <cmath>

#include "ir/encoded_tensor.h"

// What decides where a layer runs.

namespace planish::pim {

enum class Offload : uint8_t { gainful, all, unsplit };

namespace reasons {
inline constexpr const char* kFaster = "faster there";
inline constexpr const char* kAsked = "--offload asks for it";
inline constexpr const char* kNoCode = "PIM has no code for it";
inline constexpr const char* kSharedWeights = "faster on the host, whose rows share one reading of the weights";
inline constexpr const char* kSmallWeights =
    "faster on the host: too few bytes to repay the mode switches and partial sums";
inline constexpr const char* kPackedWeights = "faster on the host, which reads fewer than FP16's 16 bits a weight";
inline constexpr const char* kTransfers = "faster on the host: upload and read-back move as much as it does";
inline constexpr const char* kMayOverflow = "it might overflow FP16";
inline constexpr const char* kMayUnderflow = "its numbers are too small for FP16";
}  // namespace reasons

/// FP16 ends at 65,504. The rest allows for rounding.
inline constexpr float kSafeInHalves = 63'000;
inline constexpr float kSmallestNormalHalf = 0x1p-14F;

/// Infinite if one is NaN.
inline float largest_magnitude(std::span<const float> numbers) {
  uint32_t largest = 0;
  for (const float number : numbers) largest = std::max(largest, std::bit_cast<uint32_t>(number) & INT32_MAX);
  return std::bit_cast<float>(std::min(largest, std::bit_cast<uint32_t>(INFINITY)));
}

/// The host would keep floats in FP16 too, and codes as they are.
inline int64_t bytes_on_host(const EncodedTensor& constant) {
  return std::min(static_cast<int64_t>(constant.bytes()), 2 * constant.size());
}

}  // namespace planish::pim
