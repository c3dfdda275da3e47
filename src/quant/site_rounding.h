#pragma once

#include "quant/sites.h"
#include "quant/sweep.h"

namespace planish {

/// All that is needed to round the weights of a site.
class SiteRounding {
 public:
  /// `statistics` are empty without calibration data, and are used up. Codebooks need other preparations than grids do,
  /// though grids can do with theirs.
  SiteRounding(const Site& site, TapStatistics statistics, bool suits_codebooks, const Recipe& recipe,
               ThreadPool& threads);

  Replacement round(const Value& weight, const Encoding& encoding) const;
  /// For a format that the caller holds.
  void round(const EncodedTensor& weight, Rounder& rounder) const;
  Replacement::Trouble trouble() const { return trouble_; }

 private:
  void choose_transform(const Site& site, const TapStatistics& statistics, bool suits_codebooks, const Recipe& recipe);
  /// False if the Hessian cannot be factored.
  bool find_feedback(const Tensor& hessian, Feedback::Order order);

  ThreadPool& threads_;
  int beam_;
  std::shared_ptr<const InputTransform> transform_;
  Feedback feedback_;
  std::optional<Correction> correction_;
  Replacement::Trouble trouble_ = Replacement::Trouble::none;
};

/// Once for each kind of trouble.
void warn_of_trouble(std::span<const Replacement> replacements);

}  // namespace planish
