#include <numeric>

#include "convert/gguf/blocks.h"
#include "ir/overlap_code.h"
#include "quant/byte_rounder.h"
#include "quant/channel_scaling.h"
#include "quant/integer_rounder.h"
#include "quant/rounders.h"
#include "quant/site_rounding.h"
#include "quant/vptq_rounder.h"
#include "support/graphs.h"

namespace planish {
namespace {

// Of inputs whose neighbouring channels move together, and whose sizes differ.
Tensor correlated_hessian(int64_t width) {
  const Tensor hessian(DType::f32, {width, width});
  for (int64_t i = 0; i < width; ++i)
    for (int64_t j = 0; j < width; ++j)
      hessian.values<float>()[i * width + j] =
          static_cast<float>(std::pow(0.9, std::abs(i - j)) * (1 + i % 5) * (1 + j % 5));
  return hessian;
}

double output_error(const EncodedTensor& weight, const EncodedTensor& rounded, const Tensor& hessian) {
  std::vector<float> errors = values_of(rounded.decoded());
  std::ranges::transform(errors, values_of(weight.codes()), errors.begin(), std::minus{});
  const int64_t width = weight.columns();
  double sum = 0;
  for (int64_t i = 0; i < weight.size(); ++i)
    for (int64_t j = 0; j < width; ++j)
      sum += errors[i] * hessian.values<float>()[i % width * width + j] * errors[i / width * width + j];
  return sum;
}

template <class AnyRounder>
double output_error(const EncodedTensor& weight, const Feedback& feedback, const Tensor& hessian, AnyRounder rounder) {
  sweep(weight, InputTransform(weight.columns(), {}, false), feedback, rounder, test_threads());
  return output_error(weight, *rounder.result(), hessian);
}

double output_error(const EncodedTensor& weight, const Feedback& feedback, const Tensor& hessian, int bits) {
  return output_error(weight, feedback, hessian, IntegerRounder(weight.shape(), Encoding::integer_weights(bits)));
}

TEST(Feedback, FactorsTheHessianInSweepOrder) {
  constexpr int64_t kWidth = 75;
  const Tensor hessian = correlated_hessian(kWidth);
  const Feedback feedback = Feedback::from_hessian(hessian, test_threads()).value_or(Feedback{});
  const int64_t size = std::ssize(feedback.order);
  ASSERT_EQ(size, 96);
  const auto unit_upper = [&](int64_t k, int64_t j) {
    return k == j ? 1 : feedback.gains.values<float>()[j * size + k];
  };
  std::vector<float> rebuilt(kWidth * kWidth);
  for (int64_t a = 0; a < size; ++a)
    for (int64_t b = 0; b < size; ++b)
      for (int64_t j = std::max(a, b); j < size && std::max(feedback.order[a], feedback.order[b]) < kWidth; ++j)
        rebuilt[feedback.order[a] * kWidth + feedback.order[b]] +=
            unit_upper(a, j) * feedback.costs[j] * unit_upper(b, j);
  for (const float unit = rebuilt[0]; float& entry : rebuilt) entry /= unit;
  EXPECT_LE(relative_gap(rebuilt, values_of(hessian)), 1e-5F);
}

TEST(Sweep, FeedbackCutsTheOutputErrorAndABitQuartersIt) {
  for (const int64_t width : {40, 128}) {
    const Constant weight = random_weight(37, width);
    const Tensor hessian = correlated_hessian(width);
    const Feedback feedback = Feedback::from_hessian(hessian, test_threads()).value_or(Feedback{});
    const double error = output_error(*weight, feedback, hessian, 4);
    EXPECT_LT(error, 0.4 * output_error(*weight, Feedback::none(width, {}), hessian, 4));
    EXPECT_NEAR(output_error(*weight, feedback, hessian, 5) / error, 0.25, 0.08);
  }
}

TEST(Sweep, ScaleSearchBeatsTheBestFixedGrid) {
  const Constant weight = random_weight(64, 256);
  const Tensor identity(DType::f32, {256, 256});
  for (int64_t i = 0; i < 256; ++i) identity.values<float>()[i * 257] = 1;
  // The best uniform 4-bit grid for a Gaussian leaves 1.15% of its power (Max, 1960).
  EXPECT_LT(output_error(*weight, Feedback::none(256, {}), identity, 4) / 64, 0.0115 * 0.6);
}

TEST(Sweep, BytesKeepTheirPairsSmallAndTakeFeedback) {
  constexpr int64_t kWidth = 301;
  const Constant weight = random_weight(21, kWidth);
  std::fill_n(weight->codes().values<float>().begin(), kWidth, 0.37F);  // every pair at the limit
  const Tensor hessian = correlated_hessian(kWidth);
  const Feedback feedback = Feedback::from_hessian(hessian, test_threads()).value_or(Feedback{});
  const ByteRounder rounder(weight->shape());  // its copy shares the result
  const double error = output_error(*weight, feedback, hessian, rounder);
  EXPECT_LT(error, 0.4 * output_error(*weight, Feedback::none(kWidth, {}), hessian, ByteRounder(weight->shape())));
  EXPECT_LT(error, output_error(*weight, feedback, hessian, 6));
  std::vector<uint8_t> codes(kWidth);
  for (int64_t row = 0; row < weight->rows(); ++row) {
    rounder.result()->read_codes(row, codes.data());
    for (int64_t i = 1; i < kWidth; i += 2) ASSERT_LE(std::abs(codes[i - 1] + codes[i] - 256), cpu::kLargestBytePair);
  }
}

TEST(Sweep, TheErrorThatItGivesIsThatOfTheStoredCodes) {
  const Constant weight = random_weight(21, 100);
  const auto check = [&](auto rounder, double most) {
    const double given =
        sweep(*weight, InputTransform(100, {}, false), Feedback::none(100, {}), rounder, test_threads()).relative;
    double error = 0;
    double power = 0;
    for (size_t i = 0; const float stored : values_of(rounder.result()->decoded())) {
      const float exact = weight->codes().values<float>()[i++];
      error += std::pow(stored - exact, 2);
      power += std::pow(exact, 2);
    }
    EXPECT_NEAR(given, std::sqrt(error / power), 1e-5);
    EXPECT_LT(given, most);
  };
  check(IntegerRounder(weight->shape(), Encoding::weights_in_blocks(4)), 0.09);
  check(ByteRounder(weight->shape(), Encoding::rows_of(Encoding::Codes::integer)), 0.01);
  check(ByteRounder(weight->shape(), Encoding::rows_of(Encoding::Codes::fp8)), 0.03);  // a step is at most an eighth
}

TEST(Sweep, EveryRounderTakesFeedbackAndKnowsItsLoss) {
  constexpr int64_t kWidth = 256;
  const Constant weight = random_weight(37, kWidth);
  const Tensor hessian = correlated_hessian(kWidth);
  const InputTransform none(kWidth, {}, false);
  const Feedback feedback =
      Feedback::from_hessian(hessian, test_threads(), Feedback::Order::as_stored).value_or(Feedback{});
  std::vector encodings{Encoding::parse("int4/f16:128"), Encoding::integer_weights(3), Encoding::codebook_weights(5),
                        Encoding::codebook_weights(8), Encoding::of_vptq({4, 6, 6, 1, 2, 4, 3, true, true})};
  for (const GgmlType& type : ggml_types())
    if (type.encoding.is_packed()) encodings.push_back(type.encoding);
  for (const Encoding& encoding : encodings) {
    const RoundedWeight with = round_weight(*weight, encoding, {none, feedback, test_threads()});
    const RoundedWeight without = round_weight(*weight, encoding, {none, Feedback::none(kWidth, {}), test_threads()});
    const double error = output_error(*weight, *with.weight, hessian);
    EXPECT_LT(error, 0.5 * output_error(*weight, *without.weight, hessian)) << encoding.text();
    EXPECT_NEAR(with.errors.loss * feedback.unit / error, 1, 1e-3) << encoding.text();
    if (find_ggml_type(encoding)) ggml_from_constant(*with.weight);  // throws if a scale does not fit
  }
}

TEST(Sweep, CodebooksBeatTheBestScalarQuantizers) {
  // Those of 2, 3 and 4 bits for a Gaussian (Max, 1960). No code can go below 4^-bits.
  for (const auto& [bits, scalar] : {std::pair{2, 0.1175}, {3, 0.03454}, {4, 0.009497}})
    EXPECT_THAT(gaussian_error(Encoding::codebook_weights(2 * bits)),
                testing::AllOf(testing::Gt(std::pow(4, -bits)), testing::Lt(0.72 * scalar)));
}

TEST(Sweep, VptqComesAsCloseAsTheMenuAssumes) {
  const Constant weight = random_weight(512, 256);
  for (const VptqForm& form : {VptqForm{.length = 4, .bits = 8, .normalizes = true},
                               {.length = 4, .bits = 8, .residual_bits = 4, .normalizes = true},
                               {.length = 2, .bits = 8, .normalizes = true}}) {
    const double error = round_weight(*weight, Encoding::of_vptq(form),
                                      {InputTransform(256, {}, false), Feedback::none(256, {}), test_threads()})
                             .errors.relative;
    EXPECT_NEAR(error * error / vptq_error(form), 1, 0.3) << form.text();
  }
}

TEST(Sweep, VptqKeepsUpWithWhatFeedbackAdds) {
  // A few inputs are huge and nearly sums of the others, onto which their errors are passed many times over.
  constexpr int64_t kWidth = 256;
  constexpr int64_t kLoud = 8;
  const std::vector<float> mixing = values_of(random_tensor({kLoud, kWidth}, 8));
  const Tensor hessian(DType::f32, {kWidth, kWidth});
  const auto share = [&](int64_t input, int64_t cause) {
    return input < kLoud && cause >= kLoud ? mixing[input * kWidth + cause] : static_cast<float>(input == cause);
  };
  for (int64_t at = 0; at < hessian.size(); ++at)
    for (int64_t cause = 0; cause < kWidth; ++cause)
      hessian.values<float>()[at] += share(at / kWidth, cause) * share(at % kWidth, cause);
  const Feedback feedback = Feedback::from_hessian(hessian, test_threads()).value_or(Feedback{});
  const Constant weight = random_weight(128, kWidth);
  const InputTransform none(kWidth, {}, false);
  const Encoding encoding = Encoding::of_vptq({.length = 2, .bits = 6, .normalizes = true});
  EXPECT_LT(output_error(*weight, *round_weight(*weight, encoding, {none, feedback, test_threads()}).weight, hessian),
            0.7 * output_error(*weight, feedback, hessian,
                               VptqRounder(weight->shape(), encoding, *weight, feedback, test_threads())));
}

TEST(Feedback, SolvesForTheHessian) {
  constexpr int64_t kWidth = 64;
  const Tensor hessian = correlated_hessian(kWidth);
  const Feedback feedback = Feedback::from_hessian(hessian, test_threads()).value_or(Feedback{});
  std::vector<Lanes> columns(kWidth);
  for (int64_t step = 0; step < kWidth; ++step)
    std::copy_n(&hessian.values<float>()[feedback.order[step] * kWidth], cpu::kPanelWidth, columns[step].begin());
  feedback.solve(columns);
  for (int64_t step = 0; step < kWidth; ++step)
    for (int64_t lane = 0; lane < cpu::kPanelWidth; ++lane)
      EXPECT_NEAR(columns[step][lane], feedback.order[step] == lane, 1e-3);
}

TEST(BalancingFactors, LeaveAConvolutionsQuietChannelsAlone) {
  constexpr int64_t kChannels = 16;
  constexpr int64_t kTaps = 3;
  std::vector<float> powers(kTaps * kChannels, 1);
  for (int64_t first = 0; first < kTaps * kChannels; first += kChannels) {
    powers[first] = 1e4F;
    powers[first + 1] = 1e-4F;
  }
  const std::array weights{make_constant(floats({1, kTaps * kChannels}, std::vector<float>(powers.size(), 1)))};
  const std::vector<float> of_conv = balancing_factors(weights, powers, kTaps);
  ASSERT_EQ(of_conv.size(), kChannels);
  EXPECT_LT(of_conv[0], of_conv[2] / 4);
  EXPECT_LT(of_conv[1], of_conv[2] * 1.1);
  const std::vector<float> of_linear = balancing_factors(weights, powers, 0);
  EXPECT_GT(of_linear[1], of_linear[2] * 2);
}

Replacement rounded_for(Value& weight, const Tensor& hessian) {
  return SiteRounding({.weights = {&weight}}, {.hessian = TensorView(hessian).copy(), .rows = 1}, false,
                      {.scaling = Recipe::Scaling::none, .rotation = Recipe::Rotation::none}, test_threads())
      .round(weight, Encoding::integer_weights(4));
}

TEST(SiteRounding, DampsASingularHessianAndKeepsItsFeedback) {
  constexpr int64_t kWidth = 64;
  constexpr int64_t kSamples = 4;
  const std::vector<float> inputs = values_of(random_tensor({kSamples, kWidth}, 8));
  const Tensor hessian(DType::f32, {kWidth, kWidth});
  for (int64_t first = 0; first < kSamples * kWidth; first += kWidth)
    for (int64_t i = 1; i < kWidth; ++i)  // the first channel is dead
      for (int64_t j = 1; j < kWidth; ++j)
        hessian.values<float>()[i * kWidth + j] += inputs[first + i] * inputs[first + j];
  ASSERT_FALSE(Feedback::from_hessian(hessian, test_threads()));

  Graph graph;
  Value& weight = *graph.add_constant("w", random_weight(37, kWidth));
  const Replacement replacement = rounded_for(weight, hessian);
  EXPECT_EQ(replacement.trouble, Replacement::Trouble::none);
  EXPECT_LT(output_error(*weight.constant, *replacement.rounded, hessian),
            0.5 * output_error(*weight.constant, Feedback::none(kWidth, {}), hessian, 4));
  EXPECT_LT(replacement.error, 0.15);  // other inputs than those few lose little
}

TEST(SiteRounding, RaisesTheDampingUntilTheHessianCanBeFactored) {
  Graph graph;
  Value& weight = *graph.add_constant("w", random_weight(5, 32));
  // The diagonal of ones is damped to 1.62, and then to 1.65, 1.98 and 5.9.
  for (const float shared : {1.64F, 1.9F, 5.0F}) {
    const Tensor hessian(DType::f32, {32, 32});
    for (int64_t i = 0; i < 32; ++i) hessian.values<float>()[i * 33] = 1;
    hessian.values<float>()[1] = hessian.values<float>()[32] = shared;
    EXPECT_EQ(rounded_for(weight, hessian).trouble, Replacement::Trouble::none) << shared;
  }
}

TEST(SiteRounding, RoundsPlainlyWhenTheStatisticsAreUnusable) {
  Graph graph;
  Value* weight = graph.add_constant("w", random_weight(5, 32));
  for (const float bad : {NAN, INFINITY, 1e9F}) {
    const Tensor hessian = correlated_hessian(32);
    hessian.values<float>()[1] = hessian.values<float>()[32] = bad;
    const SiteRounding rounding({.weights = {weight}}, {.hessian = hessian, .rows = 1}, false,
                                {.scaling = Recipe::Scaling::none, .rotation = Recipe::Rotation::none}, test_threads());
    EXPECT_EQ(rounding.round(*weight, Encoding::integer_weights(8)).trouble, Replacement::Trouble::bad_hessian);
    EXPECT_LT(relative_gap(values_of(rounding.round(*weight, Encoding::integer_weights(8)).rounded->decoded()),
                           values_of(weight->constant->codes())),
              0.01F);
  }
}

}  // namespace
}  // namespace planish
