#pragma once

#include <cstdint>
#include <span>

namespace planish {

/// One row of logits as a distribution.
class Prediction {
 public:
  /// Throws if a logit is not finite.
  explicit Prediction(std::span<const float> logits);

  int64_t best() const { return best_; }
  double log_probability(int64_t token) const { return double{logits_[token]} - logits_[best_] - log_total_; }
  /// KL(this, other) in nats: what is lost by using `other` in place of this.
  double divergence_to(const Prediction& other) const;

 private:
  std::span<const float> logits_;
  int64_t best_;
  double log_total_;
};

}  // namespace planish
