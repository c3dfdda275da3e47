#pragma once

#include <optional>
#include <vector>

#include "backends/cpu/layouts.h"
#include "base/tensor.h"
#include "base/thread_pool.h"

namespace planish {

/// Rows do not affect each other, so the sweep takes a panel of them side by side.
using Lanes = std::array<float, cpu::kPanelWidth>;

/// How a sweep passes rounding errors on. With the columns in sweep order and the Hessian written as U D U', U unit
/// upper triangular, the output error of a row is the sum over j of D[j] * (target[j] - rounded[j])^2, where
/// target[j] = weight[j] + the sum over k < j of U[k][j] * (weight[k] - rounded[k]).
struct Feedback {
  enum class Order : uint8_t { largest_first, as_stored };

  /// The column at each step, padded to whole groups. A group's columns stay together.
  std::vector<int64_t> order;
  /// D, by step.
  std::vector<float> costs;
  /// Row j holds U[0..j)[j]. Empty if no errors are passed on.
  Tensor gains;
  /// What the Hessian was divided by.
  float unit = 1;

  /// For plain rounding. `powers` weighs the columns, and may be empty.
  static Feedback none(int64_t width, std::span<const float> powers);
  /// Nothing if the Hessian is not positive definite.
  static std::optional<Feedback> from_hessian(const Tensor& hessian, ThreadPool& threads,
                                              Order order = Order::largest_first);

  /// Multiplies each lane, which goes by step, by the inverse of the Hessian. There must be gains.
  void solve(std::span<Lanes> vectors) const;
};

}  // namespace planish
