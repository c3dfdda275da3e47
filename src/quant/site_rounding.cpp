#include "quant/site_rounding.h"

#include <cmath>

#include "quant/channel_scaling.h"
#include "quant/rounders.h"
#include "quant/statistics.h"

namespace planish {
namespace {

// The shares of a channel's own power and of the usual power that are added to it. The customary share of the mean
// would let a few huge channels drown the rest. A share this large keeps errors out of directions that only these
// samples left quiet, and measures better even on more text of their kind.
struct Damping {
  float own;
  float usual;
};
constexpr Damping kDamping{0.02F, 0.6F};
// Errors that cancel in a product do not when a row of a tied table is read alone.
constexpr Damping kTiedDamping{1e-4F, 0.3F};
// The whole way would fit the samples' noise too.
constexpr float kCorrectedShare = 0.5F;

void damp(const Tensor& hessian, Damping damping) {
  const std::vector<float> powers = diagonal_of(hessian);
  const float usual = typical(powers);
  for (size_t i = 0; i < powers.size(); ++i)
    hessian.values<float>()[i * (powers.size() + 1)] += damping.own * powers[i] + damping.usual * usual;
}

bool is_all_finite(const Tensor& tensor) {
  return std::ranges::all_of(tensor.values<float>(), [](float entry) { return std::isfinite(entry); });
}

}  // namespace

SiteRounding::SiteRounding(const Site& site, TapStatistics statistics, bool suits_codebooks, const Recipe& recipe,
                           ThreadPool& threads)
    : threads_(threads), beam_(recipe.beam) {
  const bool wants_feedback = recipe.rounding == Recipe::Rounding::gptq && statistics.hessian.size() > 0;
  if (!is_all_finite(statistics.hessian)) {
    if (wants_feedback)
      trouble_ = statistics.rows ? Replacement::Trouble::bad_hessian : Replacement::Trouble::no_samples;
    statistics = {};
  }
  const Tensor& hessian = statistics.hessian;
  const bool has_statistics = hessian.size() > 0;
  if (has_statistics) damp(hessian, site.is_also_table() ? kTiedDamping : kDamping);
  choose_transform(site, statistics, suits_codebooks, recipe);
  // Other pictures wake features that these did not.
  constexpr float kAssumedShare = 0.1F;
  if (has_statistics && site.taps)
    add_assumed_patches(hessian, site.taps, kAssumedShare * typical(diagonal_of(hessian)));
  if (has_statistics) transform_->apply_to_hessian(hessian, threads);

  const Feedback::Order order = suits_codebooks ? Feedback::Order::as_stored : Feedback::Order::largest_first;
  feedback_ = Feedback::none(site.weights[0]->constant->columns(),
                             has_statistics ? diagonal_of(hessian) : std::vector<float>{});
  if (site.assumes_patches(recipe)) find_feedback(assumed_patch_hessian(site.taps, site.channels()), order);
  if (!wants_feedback || !has_statistics) return;
  if (!find_feedback(hessian, order)) {
    trouble_ = Replacement::Trouble::bad_hessian;
    return;
  }
  statistics.hessian = {};
  if (statistics.drift.size() && is_all_finite(statistics.drift))
    correction_.emplace(statistics.drift, site.anchor == site.input ? Correction::Of::inputs : Correction::Of::outputs,
                        kCorrectedShare, *transform_, feedback_, threads);
}

void SiteRounding::choose_transform(const Site& site, const TapStatistics& statistics, bool suits_codebooks,
                                    const Recipe& recipe) {
  std::vector<Constant> weights;
  weights.reserve(site.weights.size());
  for (const Value* weight : site.weights) weights.push_back(weight->constant);
  std::vector<float> factors;
  if (statistics.hessian.size() && site.may_scale(recipe)) {
    const std::vector<float> powers = diagonal_of(statistics.hessian);
    if (recipe.scaling == Recipe::Scaling::balanced) factors = balancing_factors(weights, powers, site.taps);
    if (recipe.scaling == Recipe::Scaling::smoothquant)
      factors = smoothquant_factors(weights, statistics.peaks.values<float>(), site.taps);
    if (recipe.scaling == Recipe::Scaling::awq)
      factors = awq_factors(weights, statistics.mean_sizes.values<float>(), powers, site.taps, threads_);
  }
  transform_ = site.transform(factors, recipe);
  if (!suits_codebooks || !transform_->rotation_block()) return;
  factors.resize(site.channels(), 1);
  level_blocks(weights, transform_->rotation_block(), factors);
  transform_ = site.transform(std::move(factors), recipe);
}

bool SiteRounding::find_feedback(const Tensor& hessian, Feedback::Order order) {
  for (const float more : {0.0F, 0.01F, 0.1F, 1.0F}) {
    damp(hessian, {more, more});
    if (std::optional<Feedback> feedback = Feedback::from_hessian(hessian, threads_, order)) {
      feedback_ = std::move(*feedback);
      return true;
    }
  }
  return false;
}

Replacement SiteRounding::round(const Value& weight, const Encoding& encoding) const {
  const RoundedWeight rounded = round_weight(
      *weight.constant, encoding, {*transform_, feedback_, threads_, correction_ ? &*correction_ : nullptr, beam_});
  return {&weight, rounded.weight, transform_, rounded.errors.relative, trouble_};
}

void SiteRounding::round(const EncodedTensor& weight, Rounder& rounder) const {
  sweep(weight, *transform_, feedback_, rounder, threads_, correction_ ? &*correction_ : nullptr);
}

void warn_of_trouble(std::span<const Replacement> replacements) {
  using enum Replacement::Trouble;
  for (const auto& [trouble, text] :
       {std::pair{no_samples, "saw no samples, as happens to experts that are seldom chosen"},
        {bad_hessian, "had no usable statistics"}})
    if (const auto count = std::ranges::count(replacements, trouble, &Replacement::trouble))
      warn(fmt::format("{} of {} weights, such as {}, {}, and were rounded plainly", count, replacements.size(),
                       std::ranges::find(replacements, trouble, &Replacement::trouble)->weight->name, text));
}

}  // namespace planish
