#include "backends/cpu/int8_codes.h"

#include <algorithm>
#include <cstring>

#include "base/vectorize.h"

namespace planish::cpu {
namespace {

// Of 16 codes: the sum of elements 0 and 1 of every four, and that of elements 2 and 3.
inline std::array<int, 2> pair_sums(const int8_t* codes) {
  constexpr uint64_t kSigns = 0x8080808080808080;
  constexpr uint64_t kEvenBytes = 0x00ff00ff00ff00ff;
  constexpr int kRaised = 8 * 128;
  std::array<uint64_t, 2> words{};
  std::memcpy(words.data(), codes, sizeof words);
  uint64_t sums = 0;
  for (const uint64_t word : words) sums += ((word ^ kSigns) & kEvenBytes) + ((word ^ kSigns) >> 8 & kEvenBytes);
  sums += sums >> 32;
  return {static_cast<int>(sums & 0xffff) - kRaised, static_cast<int>(sums >> 16 & 0xffff) - kRaised};
}

}  // namespace

PLANISH_ALSO_FOR_AVX2 bool round_to_codes(const float* __restrict x, int64_t count, float factor, float scale,
                                          float zero_point, int8_t* __restrict codes) {
  constexpr float kFar = 1 << 21;
  int has_nan = 0;
  for (int64_t i = 0; i < count; ++i) {
    const float steps = x[i] * factor / scale;
    has_nan |= steps != steps;
    const float code = nearest_within(steps, -kFar, kFar) + zero_point;
    codes[i] = static_cast<int8_t>(static_cast<int>(nearest_within(code, -127, 127)));
  }
  return has_nan == 0;
}

void group_codes(const int8_t* codes, float scale, const Int8Rows& out) {
  std::fill_n(out.scales, out.blocks(), scale);
  for (ActivationGroup *group = out.codes, *end = group + out.groups; group != end; ++group, codes += kGroup) {
    std::memcpy(group->codes.data(), codes, kGroup);
    const std::array halves{pair_sums(codes), pair_sums(codes + kGroup / 2)};
    for (const int pair : {0, 1}) {
      group->minus_16_sums[pair] = static_cast<int16_t>(-16 * (halves[0][pair] + halves[1][pair]));
      for (const int half : {0, 1})
        group->minus_32_half_sums[half][pair] = static_cast<int16_t>(-32 * halves[half][pair]);
    }
    group->minus_sum = -(halves[0][0] + halves[0][1] + halves[1][0] + halves[1][1]);
  }
}

}  // namespace planish::cpu
