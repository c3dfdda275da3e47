#include "api/accuracy_budget.h"

#include <cmath>

namespace planish {

double AccuracyBudget::first_loss(bool is_language_model) const {
  // A language model's loss is in nats, and is measured with less care than the real rounding takes. That of another
  // network is the power of its output's error.
  if (is_kl_) return 1.3 * limit_;
  return is_language_model ? limit_ / 15 : limit_ / 100;
}

Estimate AccuracyBudget::harm(const QuantizeReport& report) const {
  const Scores scores = report.scores.value_or(Scores{});
  // A search cannot steer by an unknown error.
  if (const auto& score = is_kl_ ? scores.kl : scores.top1_agreement; score && std::isnan(score->standard_error))
    fail("{} cannot be judged on a single choice. Give more samples with --data.", flag());
  if (is_kl_ && scores.kl) return *scores.kl;
  if (is_kl_ || !scores.top1_agreement)
    fail<UsageError>("{} needs a model that chooses among classes or tokens. Give a size as the budget.", flag());
  const double changed = 1 - scores.top1_agreement->value;
  if (!report.source.accuracy || !report.result.accuracy)
    return {100 * changed, 100 * scores.top1_agreement->standard_error};
  // Only a changed choice moves the difference, so their share bounds its variance.
  return {100 * (report.source.accuracy->value - report.result.accuracy->value),
          100 * std::sqrt(changed / static_cast<double>(scores.count))};
}

std::string AccuracyBudget::text(Estimate harm) const {
  return is_kl_ ? fmt::format("KL {:.3g} ± {:.2g}", harm.value, harm.standard_error)
                : fmt::format("a drop of {:.2f} ± {:.2f} points", harm.value, harm.standard_error);
}

std::string AccuracyBudget::flag() const { return fmt::format("--max-{} {}", is_kl_ ? "kl" : "drop", limit_); }

}  // namespace planish
