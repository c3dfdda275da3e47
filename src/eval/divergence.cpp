#include "eval/divergence.h"

#include <algorithm>
#include <cmath>

#include "runtime/sampler.h"

namespace planish {

Prediction::Prediction(std::span<const float> logits) : logits_(logits) {
  require_finite(logits);
  best_ = std::ranges::max_element(logits) - logits.begin();
  double total = 0;
  for (const float peak = logits[best_]; const float logit : logits) total += std::exp(logit - peak);
  log_total_ = std::log(total);
}

double Prediction::divergence_to(const Prediction& other) const {
  const float peak = logits_[best_];
  const float other_peak = other.logits_[other.best_];
  double sum = 0;
  for (size_t i = 0; i < logits_.size(); ++i) {
    const float shifted = logits_[i] - peak;
    sum += double{std::exp(shifted)} * (shifted - (other.logits_[i] - other_peak));
  }
  return std::max(0.0, sum / std::exp(log_total_) - log_total_ + other.log_total_);
}

}  // namespace planish
