#include "sim/ranges.h"

#include <numeric>

#include "backends/cpu/isa.h"
#include "base/strings.h"

namespace planish::sim {
namespace {

std::vector<Range> candidate_ranges(Range seen, const Grid& grid) {
  constexpr int kSymmetricSteps = 100;
  constexpr int kWidths = 16;
  constexpr int kOffsets = 20;
  const float low = std::min(seen.first, 0.0F);
  const float high = std::max(seen.second, 0.0F);
  std::vector<Range> all;
  for (int step = 1; (grid.is_symmetric || grid.type.floats) && step <= kSymmetricSteps + 1; ++step)
    all.emplace_back(low / kSymmetricSteps * static_cast<float>(step),
                     high / kSymmetricSteps * static_cast<float>(step));
  if (!all.empty() || high == low) return all;
  for (int step = 1; step <= kWidths + 1; ++step) {
    const float width = (high - low) / kWidths * static_cast<float>(step);
    for (int offset = 0; offset <= kOffsets; ++offset) {
      const float share = offset == kOffsets ? -low / (high - low) : 1 - static_cast<float>(offset) / (kOffsets - 1);
      const float below = std::round(share * grid.top_code()) / grid.top_code() * width;
      all.emplace_back(std::max(low, -below), std::min(high, width - below));
    }
  }
  return all;
}

// `counts` may be empty.
double squared_error(const Grid& grid, std::span<const float> points, std::span<const double> counts,
                     float clipped_weight) {
  std::vector<float> errors(points.size());
  grid.round(points.data(), std::ssize(points), 0, errors.data());
  const float slack = grid.scales.empty() ? 0 : grid.scales[0] / 2;
  const float lowest = grid.range(0).first - slack;
  const float highest = grid.range(0).second + slack;
  for (size_t i = 0; i < points.size(); ++i) {
    const float weight = points[i] < lowest ? clipped_weight : points[i] > highest ? clipped_weight : 1;
    errors[i] = (errors[i] - points[i]) * (errors[i] - points[i]) * weight;
  }
  return counts.empty() ? cpu::chosen_isa().sum(errors.data(), std::ssize(errors))
                        : std::inner_product(counts.begin(), counts.end(), errors.begin(), 0.0);
}

Range least_noisy_range(Range seen, const Grid& form, std::span<const float> points, std::span<const double> counts) {
  constexpr float kClippedWeight = 3;
  Grid grid{form.type, form.is_symmetric, form.is_strict, form.may_be_unsigned};
  Range best = seen;
  double least = INFINITY;
  for (const Range& range : candidate_ranges(seen, grid)) {
    grid.fit({&range.first, 1}, {&range.second, 1});
    if (const double error = squared_error(grid, points, counts, kClippedWeight); error < least)
      std::tie(least, best) = std::pair{error, range};
  }
  return best;
}

}  // namespace

RangeRule RangeRule::parse(std::string_view text) {
  const std::string name = lower_case(trimmed(text));
  if (name.empty() || name == "min-max") return {};
  if (name == "sqnr") return {Scheme::sqnr};
  constexpr std::string_view kPercentile = "percentile:";
  const double percentile =
      name.starts_with(kPercentile) ? parse_number(name.substr(kPercentile.size())).value_or(0) : 0;
  if (percentile <= 50 || percentile > 100)
    fail<UsageError>(
        "'{}' is no way to find ranges. Choose min-max, sqnr or percentile:P, with P above 50 and up to 100.",
        printable(text));
  return {Scheme::percentile, percentile};
}

std::string RangeRule::text() const {
  return scheme == Scheme::percentile ? fmt::format("percentile:{}", percentile)
         : scheme == Scheme::sqnr     ? "sqnr"
                                      : "min-max";
}

void RangeObserver::add(std::span<const float> numbers, bool counts_bins) {
  if (numbers.empty()) return;
  const cpu::Extremes found = cpu::chosen_isa().extremes(numbers.data(), std::ssize(numbers));
  has_nan_ |= std::isnan(found.lowest);
  count_ += std::ssize(numbers);
  const Range wider{std::min(extremes_.first, found.lowest), std::max(extremes_.second, found.highest)};
  const bool is_countable = counts_bins && !has_nan_ && std::isfinite(wider.second - wider.first);
  if (is_countable && (bins_.empty() || wider != extremes_)) spread_bins_over(wider);
  extremes_ = wider;
  if (!is_countable) return bins_.clear();
  const double width = double{wider.second} - wider.first;
  const double bins_in_unit = width > 0 ? kBins / width : 0;
  // Many numbers in a row fall into one bin, as zeros do, and a second set of counts lets their additions overlap.
  std::array<std::array<int64_t, kBins + 1>, 2> counts{};
  for (size_t i = 0; i < numbers.size(); ++i)
    ++counts[i % 2][static_cast<int>((double{numbers[i]} - wider.first) * bins_in_unit)];
  for (int64_t bin = 0; bin <= kBins; ++bin)
    bins_[std::min(bin, kBins - 1)] += static_cast<double>(counts[0][bin] + counts[1][bin]);
}

void RangeObserver::spread_bins_over(Range wider) {
  const std::vector<double> old = std::exchange(bins_, std::vector<double>(kBins));
  const double width = double{wider.second} - wider.first;
  const double share = (double{extremes_.second} - extremes_.first) / width;
  for (int64_t bin = 0; bin < std::ssize(old); ++bin) {
    const double start = (double{extremes_.first} - wider.first) / width * kBins + static_cast<double>(bin) * share;
    const int64_t first = std::min(static_cast<int64_t>(start), kBins - 1);
    const double in_first = share > 0 ? std::min((static_cast<double>(first) + 1 - start) / share, 1.0) : 1;
    bins_[first] += old[bin] * in_first;
    bins_[std::min(first + 1, kBins - 1)] += old[bin] * (1 - in_first);
  }
}

std::vector<float> RangeObserver::centres() const {
  std::vector<float> all(bins_.size());
  for (float bin = 0.5F; float& centre : all)
    centre = extremes_.first + (extremes_.second - extremes_.first) / kBins * bin++;
  return all;
}

Range RangeObserver::range(const RangeRule& rule, const Grid& grid) const {
  if (rule.scheme == RangeRule::Scheme::sqnr) return least_noisy_range(extremes_, grid, centres(), bins_);
  if (rule.scheme == RangeRule::Scheme::min_max || rule.percentile == 100) return extremes_;
  std::vector<double> below(kBins);
  std::partial_sum(bins_.begin(), bins_.end(), below.begin());
  const auto edge_before = [&](double percent) {
    const auto bin = std::ranges::lower_bound(below, below.back() * percent / 100) - below.begin();
    return extremes_.first + (extremes_.second - extremes_.first) / kBins * static_cast<float>(bin);
  };
  return {edge_before(100 - rule.percentile), edge_before(rule.percentile)};
}

std::vector<double> RangeObserver::histogram(int64_t count) const {
  std::vector<double> shares(bins_.empty() ? 0 : count);
  for (int64_t bin = 0; bin < std::ssize(bins_); ++bin)
    shares[bin * count / kBins] += bins_[bin] / static_cast<double>(count_);
  return shares;
}

double RangeObserver::relative_error(const Grid& grid) const {
  const std::vector<float> points = centres();
  const double power = std::inner_product(bins_.begin(), bins_.end(), points.begin(), 0.0, std::plus{},
                                          [](double count, double point) { return count * point * point; });
  return power > 0 ? std::sqrt(squared_error(grid, points, bins_, 1) / power) : 0;
}

std::pair<std::vector<float>, std::vector<float>> extremes_by_entry(const Grid& grid, const Tensor& numbers) {
  std::vector<float> lows(grid.entries(numbers.shape()));
  std::vector<float> highs = lows;
  grid.for_each_run(numbers.shape(), [&](int64_t first, int64_t count, int64_t entry) {
    const cpu::Extremes found = cpu::chosen_isa().extremes(&numbers.values<float>()[first], count);
    if (!std::isfinite(found.highest - found.lowest)) fail("it holds numbers that are not finite");
    lows[entry] = std::min(lows[entry], found.lowest);
    highs[entry] = std::max(highs[entry], found.highest);
  });
  return {lows, highs};
}

void fit_to_constant(Grid& grid, const Tensor& numbers, const RangeRule& rule, ThreadPool& threads) {
  std::vector<float> lows;
  std::vector<float> highs;
  std::tie(lows, highs) = extremes_by_entry(grid, numbers);
  if (rule.scheme != RangeRule::Scheme::min_max && grid.type.has_scale()) {
    std::vector<std::vector<float>> parts(lows.size());
    grid.for_each_run(numbers.shape(), [&](int64_t first, int64_t count, int64_t entry) {
      std::ranges::copy(numbers.values<float>().subspan(first, count), std::back_inserter(parts[entry]));
    });
    threads.for_each(std::ssize(parts), [&](int64_t entry, int) {
      check_interrupt();
      const bool is_short = rule.scheme == RangeRule::Scheme::sqnr && std::ssize(parts[entry]) <= RangeObserver::kBins;
      RangeObserver observer;
      observer.add(parts[entry], !is_short);
      std::tie(lows[entry], highs[entry]) =
          is_short ? least_noisy_range(observer.extremes(), grid, parts[entry], {}) : observer.range(rule, grid);
    });
  }
  grid.fit(lows, highs, grid.blocks_in_row(numbers.shape()));
}

}  // namespace planish::sim
