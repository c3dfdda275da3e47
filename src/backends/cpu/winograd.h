#pragma once

#include <array>
#include <numbers>

// Winograd's convolution for 3 x 3 filters. A square of tile + 2 inputs and the filter are both taken to their values
// at that many points along each axis, where the convolution is a plain product. A filter of 3 x 1 or 1 x 3, as spatial
// SVD leaves them, does so along its one axis.

namespace planish::cpu {

/// The points are 0, each of these with both signs, and infinity. Reciprocals near 1 keep rounding errors small.
inline constexpr float kNearPoint = 1 / std::numbers::sqrt2_v<float>;
inline constexpr float kFarPoint = std::numbers::sqrt2_v<float>;

/// What the three taps along an axis give to the value at a point.
inline std::array<double, 3> winograd_filter_row(int tile, int point) {
  if (point == tile + 1) return {0, 0, 1};
  const double near = tile == 2 ? 1 : kNearPoint;
  const std::array<double, 5> points{0, near, -near, kFarPoint, -kFarPoint};
  const double at = points.at(point);
  double spread = 1;
  for (int other = 0; other <= tile; ++other) spread *= other == point ? 1 : at - points.at(other);
  return {1 / spread, at / spread, at * at / spread};
}

}  // namespace planish::cpu
