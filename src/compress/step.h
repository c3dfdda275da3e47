#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace planish::compression {

enum class Method : uint8_t {
  none,
  /// The same window with `rank` outputs, and then a mixing of those.
  weight_svd,
  /// A column of the window with `rank` outputs, and then a row.
  spatial_svd,
  /// Keeps `rank` of the input's channels, and what made the others is removed.
  channel_pruning,
};

inline constexpr std::array<std::string_view, 4> kMethodNames{"none", "weight-svd", "spatial-svd", "channel-pruning"};

/// What is done to one layer.
struct Step {
  Method method = Method::none;
  int64_t rank = 0;

  bool operator==(const Step&) const = default;
};

/// A layer seen as a matrix [outputs, height * width * channels]. A Linear's window is 1 x 1.
struct FilterShape {
  int64_t outputs = 0;
  int64_t height = 1;
  int64_t width = 1;
  int64_t channels = 0;

  int64_t columns() const { return height * width * channels; }
};

}  // namespace planish::compression
