#include "runtime/sampler.h"

#include <cmath>

#include "support/testing.h"

namespace planish {
namespace {

void expect_shares(Sampling settings, const std::vector<double>& expected, std::vector<TokenId> banned = {}) {
  constexpr int kDraws = 20'000;
  settings.seed = 1;
  Sampler sampler(settings, std::move(banned));
  const std::vector<float> logits{std::log(0.1F), std::log(0.4F), std::log(0.2F), std::log(0.3F)};
  std::vector<double> shares(logits.size());
  for (int draw = 0; draw < kDraws; ++draw) shares[sampler.sample(logits, {})] += 1.0 / kDraws;
  for (size_t id = 0; id < shares.size(); ++id)  // four standard errors, and so none for an impossible token
    EXPECT_NEAR(shares[id], expected[id], 4 * std::sqrt(expected[id] * (1 - expected[id]) / kDraws) + 1e-9);
}

TEST(Sampler, DrawsFromTheDistributionThatTheSettingsLeave) {
  expect_shares({.temperature = 1}, {0.1, 0.4, 0.2, 0.3});
  expect_shares({.temperature = 0.5}, {1.0 / 30, 16.0 / 30, 4.0 / 30, 9.0 / 30});
  expect_shares({.temperature = 0}, {0, 1, 0, 0});
  expect_shares({.temperature = 1, .top_k = 2}, {0, 4.0 / 7, 0, 3.0 / 7});
  expect_shares({.temperature = 1, .top_p = 0.75}, {0, 4.0 / 9, 2.0 / 9, 3.0 / 9});
  expect_shares({.temperature = 1, .top_k = 3, .top_p = 0.75}, {0, 4.0 / 7, 0, 3.0 / 7});
  expect_shares({.temperature = 1, .min_p = 0.3}, {0, 4.0 / 9, 2.0 / 9, 3.0 / 9});
  expect_shares({.temperature = 1}, {1.0 / 6, 0, 2.0 / 6, 3.0 / 6}, {1});
}

TEST(Sampler, PenalisesARepeatedTokenOnceWhateverItsSign) {
  Sampler sampler({.temperature = 0, .repetition_penalty = 2});
  const std::vector<TokenId> history{0, 0};
  EXPECT_EQ(sampler.sample(std::array{3.0F, 2.0F}, history), 1);
  EXPECT_EQ(sampler.sample(std::array{3.0F, 1.0F}, history), 0);
  EXPECT_EQ(sampler.sample(std::array{-2.0F, -3.0F}, history), 1);
}

TEST(Sampler, TakesNoNanForAToken) {
  EXPECT_THAT(error_of([] { Sampler({}).sample(std::array{1.0F, NAN}, {}); }), HasSubstr("NaN"));
  EXPECT_THROW(Sampler({.top_p = NAN}), UsageError);
}

}  // namespace
}  // namespace planish
