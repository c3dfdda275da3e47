#include "sim/ranges.h"

#include <numeric>

#include "support/graphs.h"

namespace planish::sim {
namespace {

std::vector<float> normal_numbers(size_t count) {
  std::vector<float> numbers(count);
  std::ranges::generate(numbers,
                        [normal = std::normal_distribution<float>()]() mutable { return normal(test_random()); });
  return numbers;
}

TEST(RangeObserver, FindsPercentilesThoughItsRangeGrows) {
  std::vector<float> numbers = normal_numbers(100'000);
  std::ranges::sort(numbers, {}, [](float x) { return std::abs(x); });
  RangeObserver observer;
  for (size_t first = 0; first < numbers.size(); first += 10'000)
    observer.add(std::span(numbers).subspan(first, 10'000), true);
  const auto [low, high] = observer.range(RangeRule::parse("Percentile:97.725"), {});
  EXPECT_NEAR(low, -2, 0.05);
  EXPECT_NEAR(high, 2, 0.05);
  const std::vector<double> shares = observer.histogram(64);
  EXPECT_NEAR(std::accumulate(shares.begin(), shares.end(), 0.0), 1, 1e-9);
}

TEST(RangeObserver, SqnrClipsTailsWhereCodesAreFew) {
  RangeObserver observer;
  observer.add(normal_numbers(100'000), true);
  for (const bool is_symmetric : {false, true}) {
    const auto error_with = [&](const char* rule) {
      Grid grid{.type = {4}, .is_symmetric = is_symmetric};
      const auto [low, high] = observer.range(RangeRule::parse(rule), grid);
      grid.fit({&low, 1}, {&high, 1});
      return observer.relative_error(grid);
    };
    EXPECT_LT(error_with("sqnr"), 0.75 * error_with("min-max"));
  }
}

TEST(RangeObserver, TakesConstantsInfinitiesAndNaN) {
  RangeObserver observer;
  observer.add(std::array{3.0F, 3.0F}, true);
  EXPECT_EQ(observer.range(RangeRule::parse("percentile:99"), {}), Range(3, 3));
  observer.add(std::array{-INFINITY}, true);
  EXPECT_FALSE(observer.is_finite() || observer.has_nan());
  observer.add(std::array{NAN}, true);
  EXPECT_TRUE(observer.has_nan());
}

}  // namespace
}  // namespace planish::sim
