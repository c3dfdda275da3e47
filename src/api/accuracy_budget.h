#pragma once

#include "api/quantize_settings.h"

namespace planish {

/// --max-kl or --max-drop.
class AccuracyBudget {
 public:
  explicit AccuracyBudget(const QuantizeOptions& options)
      : is_kl_(options.max_kl > 0), limit_(is_kl_ ? options.max_kl : options.max_drop) {}

  double limit() const { return limit_; }
  /// A predicted loss that is likely to come near it.
  double first_loss(bool is_language_model) const;
  /// What the limit is on. Throws UsageError if the report's model has no such figure.
  Estimate harm(const QuantizeReport& report) const;
  /// "KL 0.05 ± 0.002"
  std::string text(Estimate harm) const;
  /// "--max-kl 0.05"
  std::string flag() const;

 private:
  bool is_kl_;
  double limit_;
};

}  // namespace planish
