#pragma once

#include <bit>

#include "ops/quantization.h"
#include "quant/correction.h"

namespace planish {

/// One group of columns in one panel of rows. Arrays go by step, and on through the later groups; see Feedback.
struct GroupProblem {
  int64_t first_row;
  const int64_t* columns;
  const Lanes* weights;
  /// The weights with the errors of earlier groups passed on, for this group and the next alone.
  const Lanes* targets;
  const float* costs;
  /// gains[j * gain_stride + k] passes the error of step k on to step j. Null for none.
  const float* gains;
  int64_t gain_stride;
  /// With this group's.
  int64_t steps_left = 0;
  /// One thread takes a panel through all its groups.
  int thread = 0;
};

/// As nearest_code(), for a positive float that keeps `fraction_bits`, and has fewer below `least_normal`.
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

struct SweepErrors {
  /// The RMS of the errors over that of the weights.
  double relative = 0;
  /// The squared error of the outputs, in the Feedback's unit.
  double loss = 0;
};

/// The one error-feedback sweep: rounds the transformed `weight` group by group.
SweepErrors sweep(const EncodedTensor& weight, const InputTransform& transform, const Feedback& feedback,
                  Rounder& rounder, ThreadPool& threads, const Correction* correction = nullptr);

}  // namespace planish
