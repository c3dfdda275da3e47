#pragma once

#include <optional>
#include <vector>

#include "base/tensor.h"
#include "base/thread_pool.h"

namespace planish {

/// How a sweep passes rounding errors on. With the columns in sweep order and the Hessian written as U D U', U unit
/// upper triangular, the output error of a row is the sum over j of D[j] * (target[j] - rounded[j])^2, where
/// target[j] = weight[j] + the sum over k < j of U[k][j] * (weight[k] - rounded[k]).
struct Feedback {
  /// The column at each step, padded to whole groups. A group's columns stay together.
  std::vector<int64_t> order;
  /// D, by step.
  std::vector<float> costs;
  /// Row j holds U[0..j)[j]. Empty if no errors are passed on.
  Tensor gains;

  /// For plain rounding. `powers` weighs the columns, and may be empty.
  static Feedback none(int64_t width, std::span<const float> powers);
  /// Sweeps the columns with the largest inputs first. Nothing if the Hessian is not positive definite.
  static std::optional<Feedback> from_hessian(const Tensor& hessian, ThreadPool& threads);
};

}  // namespace planish
