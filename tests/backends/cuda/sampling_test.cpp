#include "backends/cuda/cuda_target.h"
#include "runtime/sampler.h"

namespace planish {
namespace {

class CudaSampling : public testing::Test {
 protected:
  Logits uploaded(const std::vector<float>& logits) {
    memory_ = queue_->allocate(logits.size() * sizeof(float), Queue::Memory::device);
    queue_->copy(Stream::compute, memory_.get(), logits.data(), logits.size() * sizeof(float));
    return {reinterpret_cast<const float*>(memory_.get()), 1, std::ssize(logits), queue_.get()};
  }

 private:
  CudaOverCpu backend_;
  std::unique_ptr<Queue> queue_ = backend_.cuda.device().make_queue();
  std::shared_ptr<std::byte> memory_;
};

TEST_F(CudaSampling, GreedyChoicesAreTheHosts) {
  for (int round = 0; round < 30; ++round) {
    std::vector<float> logits = values_of(random_tensor({3 + up_to(3000)}));
    for (float& logit : logits) logit = std::round(logit * 2) - static_cast<float>(round % 2 * 20);  // with ties
    const auto best = static_cast<TokenId>(std::ranges::max_element(logits) - logits.begin());
    const Sampling greedy{.temperature = 0, .repetition_penalty = 1.5};
    const std::vector<TokenId> history{0, round % 3 == 1 ? best : 1, 0};
    const std::vector<TokenId> banned(round % 3 == 2, best);
    EXPECT_EQ(Sampler(greedy, banned).sample(uploaded(logits), 0, history),
              Sampler(greedy, banned).sample(logits, history));
  }
}

// Points spread evenly over [0, 1) must fall on each token as often as the host's draws do.
TEST_F(CudaSampling, EachRuleGivesTheHostsDistribution) {
  constexpr int kPoints = 100;
  constexpr int kDraws = 20'000;
  std::vector<float> logits(1500, -40);
  for (int index = 0; const float logit : {2.0F, 1.0F, 1.0F, 1.0F, 0.5F, 0.0F, 0.0F, -0.5F})
    logits[index++ * 523 % 1500] = logit;
  const Logits on_device = uploaded(logits);
  for (const Sampling& rules :
       {Sampling{.temperature = 1}, Sampling{.temperature = 0.6, .top_k = 3}, Sampling{.temperature = 1, .top_p = 0.55},
        Sampling{.temperature = 2, .top_k = 7, .top_p = 0.9, .min_p = 0.4},
        Sampling{.temperature = 1, .top_k = 5000}}) {
    Sampling seeded = rules;
    seeded.seed = 1;
    Sampler host(seeded);
    std::map<TokenId, double> expected, actual;
    for (int draw = 0; draw < kDraws; ++draw) expected[host.sample(std::span(logits), {})] += 1.0 / kDraws;
    for (int point = 0; point < kPoints; ++point) {
      const Draw::Rules same{1,           static_cast<float>(rules.temperature), rules.top_k,
                             rules.top_p, static_cast<float>(rules.min_p),       (point + 0.5) / kPoints};
      actual[on_device.queue->draw({on_device.data, on_device.vocabulary, {}, {}, same})] += 1.0 / kPoints;
    }
    ASSERT_EQ(actual.size(), expected.size());
    for (const auto& [token, share] : expected)
      EXPECT_NEAR(actual[token], share, 1.0 / kPoints + 4 * std::sqrt(share / kDraws)) << "token " << token;
  }
}

TEST_F(CudaSampling, ASeedRepeatsItsTokens) {
  const Logits logits = uploaded(values_of(random_tensor({2000})));
  const auto tokens = [&](uint64_t seed) {
    Sampler sampler({.temperature = 1, .seed = seed});
    return std::vector{sampler.sample(logits, 0, {}), sampler.sample(logits, 0, {}), sampler.sample(logits, 0, {})};
  };
  EXPECT_EQ(tokens(1), tokens(1));
  EXPECT_NE(tokens(1), tokens(2));
}

TEST_F(CudaSampling, BrokenLogitsAreAnError) {
  for (const float broken : {NAN, INFINITY, -INFINITY})
    EXPECT_THAT(error_of([&] { Sampler({}).sample(uploaded({1, broken}), 0, {}); }), HasSubstr("NaN or infinite"));
  EXPECT_THAT(error_of([&] { Sampler({.temperature = 1}, {0, 1}).sample(uploaded({1, 2}), 0, {}); }),
              HasSubstr("no token"));
}

}  // namespace
}  // namespace planish
