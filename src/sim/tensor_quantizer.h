#pragma once

#include "sim/outline.h"
#include "sim/ranges.h"

namespace planish::sim {

/// How one tensor is rounded, or several that must share a grid.
struct TensorQuantizer {
  /// What a method chose in place of the nearest codes. It holds only while the grid stays as it was.
  struct Fitted {
    Grid grid;
    /// Both may be empty.
    Tensor numbers;
    Tensor bias;
  };

  Names tensors;
  /// Of a parameter; empty for an activation, and for a constant that is read as one.
  std::string role;
  bool is_enabled = false;
  /// Calibration leaves its grid alone, but widens one that a method chose if its bias would not fit.
  bool is_frozen = false;
  Grid grid;
  /// The grid's axis, when it goes by channel.
  int64_t channel_axis = 0;
  RangeRule rule;
  /// Ends of the range that the device fixes.
  std::optional<float> lowest, highest;
  RangeObserver observed;
  std::optional<Fitted> fitted;

  const std::string& name() const { return tensors[0]; }
  bool is_parameter() const { return !role.empty(); }
  const Fitted* chosen() const { return fitted && fitted->grid == grid ? &*fitted : nullptr; }

  /// After the grid's form has changed: fits it again to what was observed, or else leaves it to be fitted.
  void refit() {
    grid.scales = grid.zero_points = grid.row_scales = {};
    if (!observed.suits(rule)) return;
    const Range seen = observed.range(rule, grid);
    grid.fit(std::array{lowest.value_or(seen.first)}, std::array{highest.value_or(seen.second)});
  }
  void set_type(NumberType type) {
    if (type == grid.type) return;
    grid.type = type;
    grid.scale_bits = 0;
    is_frozen = false;
    refit();
  }
};

}  // namespace planish::sim
