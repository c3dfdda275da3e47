#include <cmath>

#include "eval/divergence.h"
#include "eval/scoring.h"
#include "eval/timing.h"
#include "support/testing.h"

namespace planish {
namespace {

TEST(Prediction, DivergenceIgnoresAnOffsetAndHasADirection) {
  const std::array even{-500.0F, -500.0F};
  const std::array skewed{0.0F, std::log(3.0F)};
  EXPECT_NEAR(Prediction(even).divergence_to(Prediction(skewed)), 0.5 * std::log(4.0 / 3), 1e-6);
  EXPECT_NEAR(Prediction(skewed).divergence_to(Prediction(even)), 0.75 * std::log(3.0) - std::log(2.0), 1e-6);
  EXPECT_NEAR(Prediction(skewed).log_probability(0), std::log(0.25), 1e-6);
}

TEST(WindowedMean, TokensThatMoveTogetherCountAsOne) {
  WindowedMean mean;
  for (const double value : {1.0, 3.0}) {
    for (int token = 0; token < 100; ++token) mean.add(value);
    mean.end_window();
  }
  EXPECT_DOUBLE_EQ(mean.estimate().value, 2);
  EXPECT_DOUBLE_EQ(mean.estimate().standard_error, 1);
}

TEST(WindowedMean, OneValueHasNoError) {
  WindowedMean mean;
  mean.add(3);
  mean.end_window();
  EXPECT_DOUBLE_EQ(mean.estimate().value, 3);
  EXPECT_TRUE(std::isnan(mean.estimate().standard_error));
}

TEST(Timing, InterpolatesPercentilesAndSeesWrongLogits) {
  EXPECT_DOUBLE_EQ(percentile({4, 1, 3, 2}, 0.5), 2.5);
  EXPECT_DOUBLE_EQ(relative_difference(std::array{101.0F, 99.0F}, std::array{1.0F, -1.0F}), 0);
  EXPECT_DOUBLE_EQ(relative_difference(std::array{99.0F, 101.0F}, std::array{101.0F, 99.0F}), 2);
}

}  // namespace
}  // namespace planish
