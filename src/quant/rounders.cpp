#include "quant/rounders.h"

#include <cmath>
#include <map>
#include <mutex>
#include <numbers>
#include <random>

#include "quant/block_rounder.h"
#include "quant/byte_rounder.h"
#include "quant/integer_rounder.h"
#include "quant/overlap_rounder.h"
#include "quant/vptq_rounder.h"

namespace planish {
namespace {

template <class AnyRounder>
RoundedWeight round_by(AnyRounder&& rounder, const EncodedTensor& weight, const SweepSetup& setup) {
  const SweepErrors errors = sweep(weight, setup.transform, setup.feedback, rounder, setup.threads, setup.correction);
  return {rounder.result(), errors};
}

RoundedWeight round_to_overlap(const EncodedTensor& weight, int density, OverlapRounder::Settings settings,
                               const SweepSetup& setup) {
  return round_by(OverlapRounder(weight.shape(), OverlapCode::of(density), settings, setup.threads.size()), weight,
                  setup);
}

// Widens for as long as that helps the first rows.
float best_widening(const EncodedTensor& weight, int density, const SweepSetup& setup) {
  constexpr int64_t kTrialWeights = 32768;
  constexpr float kStep = 1.07F;
  constexpr float kWidest = 4;
  const int64_t rows = round_up(ceil_div(kTrialWeights, weight.columns()), 2 * cpu::kPanelWidth);
  const Constant some = weight.row_range(0, std::min(rows, weight.rows()));
  const auto loss_at = [&](float widening) {
    return round_to_overlap(*some, density, {std::min(setup.beam, 16), widening}, setup).errors.loss;
  };
  float widening = 1;
  for (double least = loss_at(widening); widening < kWidest; widening *= kStep) {
    const double loss = loss_at(widening * kStep);
    if (!(loss < least)) break;
    least = loss;
  }
  return widening;
}

// Scales and codebooks that fit the weights are overrun by what feedback adds, so they are fitted again to the sum.
RoundedWeight round_to_vptq(const EncodedTensor& weight, const Encoding& encoding, const SweepSetup& setup) {
  constexpr int kMostRefits = 3;
  constexpr double kWorthwhileShare = 0.8;
  const auto fitted_to = [&](const EncodedTensor& examples) {
    VptqRounder rounder(weight.shape(), encoding, examples, setup.feedback, setup.threads);
    return std::pair{round_by(rounder, weight, setup), rounder.targets()};
  };
  auto [best, targets] = fitted_to(weight);
  for (int refit = 0; refit < kMostRefits && setup.feedback.gains.size(); ++refit) {
    RoundedWeight next;
    std::tie(next, targets) = fitted_to(EncodedTensor(targets));
    const double share = next.errors.loss / best.errors.loss;
    if (share < 1) best = std::move(next);
    if (!(share < kWorthwhileShare)) break;
  }
  return best;
}

// By Box and Muller, since the standard library's normal distribution differs from one to the next.
Tensor gaussian_rows(int64_t rows, int64_t columns) {
  const Tensor numbers(DType::f32, {rows, columns});
  std::mt19937 random(1);
  const auto uniform = [&] { return (static_cast<double>(random()) + 0.5) * 0x1p-32; };
  for (float& number : numbers.values<float>()) {
    const double radius = std::sqrt(-2 * std::log(uniform()));
    number = static_cast<float>(radius * std::cos(2 * std::numbers::pi * uniform()));
  }
  return numbers;
}

}  // namespace

RoundedWeight round_weight(const EncodedTensor& weight, const Encoding& encoding, const SweepSetup& setup) {
  if (encoding.is_overlap())
    return round_to_overlap(weight, encoding.density, {setup.beam, best_widening(weight, encoding.density, setup)},
                            setup);
  if (encoding.is_vptq()) return round_to_vptq(weight, encoding, setup);
  if (encoding.scales[0].dtype == DType::f32) return round_by(ByteRounder(weight.shape(), encoding), weight, setup);
  if (IntegerRounder::takes(encoding)) return round_by(IntegerRounder(weight.shape(), encoding), weight, setup);
  return round_by(BlockRounder(weight.shape(), encoding), weight, setup);
}

double gaussian_error(const Encoding& encoding) {
  if (encoding.is_vptq()) return vptq_error(encoding.vptq);
  constexpr int64_t kWidth = 512;
  static std::mutex mutex;
  static std::map<std::string, double> known;
  const std::scoped_lock lock(mutex);
  if (const auto found = known.find(encoding.text()); found != known.end()) return found->second;
  ThreadPool alone(1);
  const SweepErrors errors = round_weight(EncodedTensor(gaussian_rows(32, kWidth)), encoding,
                                          {InputTransform(kWidth, {}, false), Feedback::none(kWidth, {}), alone})
                                 .errors;
  return known[encoding.text()] = errors.relative * errors.relative;
}

}  // namespace planish
