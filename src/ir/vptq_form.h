#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "base/dtype.h"

namespace planish {

/// How VPTQ codes a matrix. A vector is `length` neighbouring rows of one column, and is a centroid or the sum of two.
/// The first `outliers` stored columns have a codebook of their own, and the rest form `groups` that each have one.
struct VptqForm {
  static constexpr int kLongestVector = 16;
  static constexpr int kMostBits = 16;

  int length = 0;
  /// Of an index. 0 where there is no such codebook.
  int bits = 0;
  int residual_bits = 0;
  int groups = 1;
  int outliers = 0;
  int outlier_length = 0;
  int outlier_bits = 0;
  /// Whether the stored columns have another order.
  bool permutes = false;
  /// Whether each column has a scale and an offset.
  bool normalizes = false;
  /// Of those, and of the centroids.
  DType dtype = DType::f16;

  /// Nothing unless it is what text() writes, and is_sound().
  static std::optional<VptqForm> parse(std::string_view text);
  bool is_sound() const;
  int field_bits() const { return bits + residual_bits; }
  /// "vptq8:12:4:1:0:0:0:0:1:f16", with the fields in their order.
  std::string text() const;
  bool operator==(const VptqForm&) const = default;
};

}  // namespace planish
