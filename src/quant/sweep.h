#pragma once

#include <bit>

#include "backends/cpu/layouts.h"
#include "quant/feedback.h"
#include "quant/input_transform.h"

namespace planish {

/// Rows do not affect each other, so the sweep takes a panel of them side by side.
using Lanes = std::array<float, cpu::kPanelWidth>;

/// One group of columns in one panel of rows. Arrays go by step; see Feedback.
struct GroupProblem {
  int64_t first_row;
  const int64_t* columns;
  const Lanes* weights;
  /// The weights with the errors of earlier groups passed on.
  const Lanes* targets;
  const float* costs;
  /// gains[j * gain_stride + k] passes the error of step k on to step j. Null for none.
  const float* gains;
  int64_t gain_stride;
};

/// Adding 1.5 * 2^23 leaves no bits for a fraction. Unlike nearbyint(), this vectorizes everywhere.
inline float nearest_code(float value, float lowest, float highest) {
  value = value < lowest ? lowest : value;
  value = value > highest ? highest : value;
  return (value + 0x1.8p23F) - 0x1.8p23F;
}

/// The same for a positive float that keeps `fraction_bits`, and has fewer below `least_normal`.
inline float nearest_float(float size, int fraction_bits, float least_normal) {
  const float power = std::max(std::bit_cast<float>(std::bit_cast<uint32_t>(size) & 0x7f800000U), least_normal);
  const float large = power * static_cast<float>(1 << (23 - fraction_bits));
  return (size + large) - large;
}

/// Chooses the codes of one format. Different panels may be rounded at once.
class Rounder {
 public:
  virtual ~Rounder() = default;
  /// Shows a whole row before any of its groups.
  virtual void start_row(int64_t row, std::span<const float> weights) = 0;
  /// Stores the group's codes, and gives the values that they stand for.
  virtual void round_group(const GroupProblem& problem, Lanes* rounded) = 0;
};

/// The one error-feedback sweep: rounds the transformed `weight` group by group. Returns the RMS of its errors over
/// that of the weight.
double sweep(const EncodedTensor& weight, const InputTransform& transform, const Feedback& feedback, Rounder& rounder,
             ThreadPool& threads);

}  // namespace planish
