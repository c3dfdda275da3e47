#pragma once

#include <cmath>
#include <optional>

#include "planish/evaluate.h"

namespace planish {

/// Seeks, in a few tries, about the largest predicted loss at which a measured harm stays within a limit.
class AccuracySearch {
 public:
  static constexpr int kMostTries = 6;

  struct Range {
    double least;
    double most;
  };

  /// The harm is taken to grow about in step with the loss.
  AccuracySearch(double limit, double first_loss, Range losses);

  /// The loss to try. Nothing once the best try is close enough, or if no other can pass.
  std::optional<double> next() const { return next_; }
  /// Takes the loss that was really tried. Returns whether this is the best try so far: the harm lies a standard error
  /// or more within the limit.
  bool tell(double loss, Estimate harm);
  /// The best try missed the limit on other data.
  void reject_best(Estimate harm);

 private:
  double aim_from(double loss, Estimate harm) const;
  void seek_lower(double loss, Estimate harm);

  double limit_;
  Range losses_;
  std::optional<double> next_;
  std::optional<double> passed_;
  double failed_ = INFINITY;
  int tries_ = 0;
};

}  // namespace planish
