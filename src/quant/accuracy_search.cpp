#include "quant/accuracy_search.h"

#include <algorithm>

namespace planish {
namespace {

// A fifth more loss saves an eighth of a bit a weight.
constexpr double kCloseEnough = 1.2;
// Tries beyond these only seek one that passes.
constexpr int kTriesToImprove = 4;

}  // namespace

AccuracySearch::AccuracySearch(double limit, double first_loss, Range losses)
    : limit_(limit), losses_(losses), next_(std::min(std::max(first_loss, losses.least), losses.most)) {}

double AccuracySearch::aim_from(double loss, Estimate harm) const {
  constexpr double kLongestStep = 16;
  const double room = limit_ / std::max(std::max(harm.value, 0.0) + 1.5 * harm.standard_error, 1e-300);
  return std::min(loss * std::clamp(room, 1 / kLongestStep, kLongestStep), losses_.most);
}

void AccuracySearch::seek_lower(double loss, Estimate harm) {
  failed_ = std::min(failed_, loss);
  const double aim = std::isfinite(harm.value) ? std::min(aim_from(loss, harm), failed_ / kCloseEnough) : failed_ / 16;
  next_.reset();
  if (passed_) {
    if (tries_ < kTriesToImprove && failed_ > *passed_ * kCloseEnough * kCloseEnough)
      next_ = aim > *passed_ * kCloseEnough ? aim : std::sqrt(failed_ * *passed_);
  } else if (failed_ > losses_.least && tries_ < kMostTries) {
    next_ = tries_ + 1 == kMostTries ? losses_.least : std::max(tries_ < 2 ? aim : aim / 2, losses_.least);
  }
}

bool AccuracySearch::tell(double loss, Estimate harm) {
  ++tries_;
  // With nothing finer left to try, the verification decides.
  if (!(harm.value + (loss > losses_.least ? harm.standard_error : 0) <= limit_)) {
    seek_lower(loss, harm);
    return false;
  }
  const bool is_best = loss > passed_.value_or(-1);
  next_.reset();
  if (!is_best) return false;
  passed_ = loss;
  double aim = aim_from(loss, harm);
  if (aim * kCloseEnough > failed_) aim = std::sqrt(failed_ * loss);
  if (tries_ < kTriesToImprove && aim > loss * kCloseEnough) next_ = aim;
  return true;
}

void AccuracySearch::reject_best(Estimate harm) {
  const double loss = passed_.value_or(failed_);
  passed_.reset();
  seek_lower(loss, harm);
}

}  // namespace planish
