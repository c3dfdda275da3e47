#pragma once

#include <cmath>

#include "base/thread_pool.h"
#include "ops/grid.h"

namespace planish::sim {

using Range = std::pair<float, float>;

struct RangeRule {
  enum class Scheme : uint8_t {
    min_max,
    /// Leaves out what lies beyond the percentile, at both ends.
    percentile,
    /// The least squared error, where that of a clipped number counts three times.
    sqnr,
  };
  Scheme scheme = Scheme::min_max;
  double percentile = 100;

  /// "min-max", "sqnr" or "percentile:99.9"
  static RangeRule parse(std::string_view text);
  std::string text() const;
};

/// What a tensor has held, in memory of a fixed size.
class RangeObserver {
 public:
  static constexpr int64_t kBins = 2048;

  /// Without `counts_bins`, only Scheme::min_max can be used.
  void add(std::span<const float> numbers, bool counts_bins);

  int64_t count() const { return count_; }
  bool has_nan() const { return has_nan_; }
  Range extremes() const { return extremes_; }
  bool is_finite() const { return !has_nan_ && std::isfinite(extremes_.second - extremes_.first); }
  bool suits(const RangeRule& rule) const {
    return count_ > 0 && is_finite() && (rule.scheme == RangeRule::Scheme::min_max || !bins_.empty());
  }
  /// For a grid of that form.
  Range range(const RangeRule& rule, const Grid& grid) const;
  /// The shares of `count` equal stretches between the extremes; empty if no bins were counted.
  std::vector<double> histogram(int64_t count) const;
  /// The RMS of the errors that a grid of one entry makes, over that of the numbers.
  double relative_error(const Grid& grid) const;

 private:
  void spread_bins_over(Range wider);
  std::vector<float> centres() const;

  Range extremes_{INFINITY, -INFINITY};
  int64_t count_ = 0;
  bool has_nan_ = false;
  std::vector<double> bins_;  // between the extremes
};

/// The least and the greatest number of each entry, with 0 between them.
std::pair<std::vector<float>, std::vector<float>> extremes_by_entry(const Grid& grid, const Tensor& numbers);

/// Fits each entry to its part of a constant.
void fit_to_constant(Grid& grid, const Tensor& numbers, const RangeRule& rule, ThreadPool& threads);

}  // namespace planish::sim
