#include "ir/overlap_code.h"

#include <algorithm>
#include <functional>

namespace planish {

void OverlapCode::decode(const uint8_t* row, int64_t stride, std::span<float> weights) const {
  std::array<int8_t, 2 * kPeriod> sums{};
  for (size_t first = 0, index = 0; first < weights.size(); first += kPeriod) {
    for (int phase = 0; phase < density; ++phase) {
      const auto& taps = book(phase)[nibble(row, static_cast<int64_t>(index++), stride)];
      std::ranges::transform(taps, std::span(sums).subspan(start(phase)), sums.begin() + start(phase), std::plus{});
    }
    std::copy_n(sums.begin(), std::min<size_t>(kPeriod, weights.size() - first), &weights[first]);
    std::fill(std::shift_left(sums.begin(), sums.end(), kPeriod), sums.end(), 0);
  }
}

}  // namespace planish
