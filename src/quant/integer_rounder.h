#pragma once

#include "quant/sweep.h"

namespace planish {

/// Rounds to Encoding::integer_weights() or weights_in_blocks(). For each group it runs the sweep's steps with each of
/// several scales, and keeps the scale with the least output error. Scales chosen before the sweep would fit weights
/// that the feedback then moves. Only a scale that several groups share is chosen so.
class IntegerRounder final : public Rounder {
 public:
  static bool takes(const Encoding& encoding) {
    return encoding.is_own() || (encoding.is_scaled_integers() && encoding.scales.size() == 1);
  }
  IntegerRounder(const std::vector<int64_t>& shape, const Encoding& encoding);

  void start_row(int64_t row, std::span<const float> weights) override;
  void round_group(const GroupProblem& problem, Lanes* rounded) override;
  Constant result() const { return result_; }

 private:
  void fix_shared_scales(int64_t row, std::span<const float> weights) const;

  int bits_;
  /// The weights under one of the first level's scales.
  int64_t span_;
  /// Whether the scales are integers under one for the row, rather than f16.
  bool has_row_scales_;
  /// Each times the scale that would give a group's largest weight the lowest code.
  std::vector<float> trials_;
  Constant result_;
};

}  // namespace planish
