#include "quant/integer_rounder.h"

#include <cmath>

#include "quant/lane_loops.h"

namespace planish {
namespace {

using cpu::kGroup;
using cpu::kPanelWidth;
using GroupLanes = std::array<Lanes, kGroup>;

constexpr float kLargestScale = 127;

// Rounds a group with the given step sizes, and returns the error of each row.
PLANISH_ALSO_FOR_AVX2 Lanes run_steps(const GroupProblem& problem, const Lanes& step_sizes, float lowest, float highest,
                                      GroupLanes& all_codes) {
  GroupLanes targets;
  std::copy_n(problem.targets, kGroup, targets.begin());
  const Lanes sizes = step_sizes;
  Lanes inverses;
  Lanes losses{};
  for (int lane = 0; lane < kPanelWidth; ++lane) inverses[lane] = 1 / sizes[lane];
  for (int step = 0; step < kGroup; ++step) {
    const Lanes weights = problem.weights[step];
    const float cost = problem.costs[step];
    Lanes codes;
    Lanes errors;
#pragma GCC unroll 1
    for (int lane = 0; lane < kPanelWidth; ++lane) {
      codes[lane] = nearest_code(targets[step][lane] * inverses[lane], lowest, highest);
      const float miss = targets[step][lane] - codes[lane] * sizes[lane];
      losses[lane] += cost * miss * miss;
      errors[lane] = weights[lane] - codes[lane] * sizes[lane];
    }
    all_codes[step] = codes;
    if (!problem.gains) continue;
    for (int later = step + 1; later < kGroup; ++later) {
      const float gain = problem.gains[later * problem.gain_stride + step];
#pragma GCC unroll 2
      for (int lane = 0; lane < kPanelWidth; ++lane) targets[later][lane] += gain * errors[lane];
    }
  }
  return losses;
}

}  // namespace

IntegerRounder::IntegerRounder(const std::vector<int64_t>& shape, const Encoding& encoding)
    : bits_(encoding.bits),
      span_(encoding.scales[0].group),
      has_row_scales_(encoding.scales.size() > 1),
      result_(std::make_shared<EncodedTensor>(EncodedTensor::blank(shape, encoding))) {
  // From clipping the largest weight by two steps to leaving room that the feedback may need. A negative scale
  // mirrors the grid, which has one more code below zero than above.
  constexpr int kTrialsPerSign = 12;
  const float step = 1 / static_cast<float>(1 << (bits_ - 1));
  const float smallest = 1 - 1.5F * step - 0.01F;
  const float largest = 1.1F + step;
  for (int index = 0; index < kTrialsPerSign; ++index) {
    const float factor = std::lerp(smallest, largest, static_cast<float>(index) / (kTrialsPerSign - 1));
    trials_.insert(trials_.end(), {factor, -(factor + step)});
  }
}

void IntegerRounder::fix_shared_scales(int64_t row, std::span<const float> weights) const {
  const auto levels = static_cast<float>(1 << (bits_ - 1));
  const Tensor& scales = result_->scales(0);
  for (int64_t index = 0; index < scales.shape()[1]; ++index) {
    const std::span<const float> some =
        weights.subspan(index * span_, std::min(span_, std::ssize(weights) - index * span_));
    const float peak = std::abs(std::ranges::max(some, {}, [](float weight) { return std::abs(weight); }));
    float least = INFINITY;
    for (const float trial : {0.8F, 0.85F, 0.9F, 0.95F, 1.0F, 1.05F, 1.1F}) {
      const Half stored(std::clamp(trial * peak / levels, 0x1p-24F, 65504.0F));
      const auto scale = static_cast<float>(stored);
      float loss = 0;
      for (const float weight : some) {
        const float miss = weight - scale * nearest_code(weight / scale, -levels, levels - 1);
        loss += miss * miss;
      }
      if (!(loss >= least))
        std::tie(least, scales.values<Half>()[row * scales.shape()[1] + index]) = std::pair{loss, stored};
    }
  }
}

void IntegerRounder::start_row(int64_t row, std::span<const float> weights) {
  if (span_ > kGroup) fix_shared_scales(row, weights);
  if (!has_row_scales_) return;
  constexpr float kHeadroom = 1.25F;
  constexpr float kSmallestScale = 1e-30F;  // has a finite reciprocal
  uint32_t peak = 0;
  for (const float weight : weights) peak = std::max(peak, std::bit_cast<uint32_t>(std::abs(weight)));
  const float scale = kHeadroom * std::bit_cast<float>(peak) / (kLargestScale * static_cast<float>(1 << (bits_ - 1)));
  result_->scales(1).values<BFloat16>()[row] = BFloat16(std::max(scale, kSmallestScale));
}

void IntegerRounder::round_group(const GroupProblem& problem, Lanes* rounded) {
  const auto levels = static_cast<float>(1 << (bits_ - 1));
  const int64_t rows = std::min(kPanelWidth, result_->rows() - problem.first_row);
  Lanes row_scales;
  row_scales.fill(1);
  if (has_row_scales_)
    convert_elements(&result_->scales(1).values<BFloat16>()[problem.first_row], DType::bf16, row_scales.data(),
                     DType::f32, rows);

  // Some of llama.cpp's kernels negate a byte, which -128 does not survive.
  const float lowest = bits_ == 8 && !has_row_scales_ ? 1 - levels : -levels;
  const Tensor& scales = result_->scales(0);
  const auto scale_index = [&](int64_t lane) {
    return (problem.first_row + lane) * scales.shape()[1] + problem.columns[0] / span_;
  };

  Lanes peaks{};
  for (int step = 0; step < kGroup; ++step)
    for (int lane = 0; lane < kPanelWidth; ++lane)
      peaks[lane] =
          std::abs(problem.targets[step][lane]) > std::abs(peaks[lane]) ? problem.targets[step][lane] : peaks[lane];

  GroupLanes codes;
  Lanes sizes;
  Lanes best_scales;
  Lanes best_losses;
  best_scales.fill(1);
  best_losses.fill(INFINITY);
  for (int64_t lane = 0; span_ > kGroup && lane < rows; ++lane)
    best_scales[lane] = static_cast<float>(scales.values<Half>()[scale_index(lane)]);
  for (const float trial : std::span(trials_).first(span_ > kGroup ? 0 : trials_.size())) {
    Lanes tried;
    for (int lane = 0; lane < kPanelWidth; ++lane) {
      const float wanted = -trial * peaks[lane] / (levels * row_scales[lane]);
      tried[lane] =
          std::copysign(has_row_scales_ ? nearest_code(std::abs(wanted), 1, kLargestScale)
                                        : nearest_float(std::clamp(std::abs(wanted), 0x1p-24F, 65504.0F), 10, 0x1p-14F),
                        wanted);
      sizes[lane] = tried[lane] * row_scales[lane];
    }
    const Lanes losses = run_steps(problem, sizes, lowest, levels - 1, codes);
    for (int lane = 0; lane < kPanelWidth; ++lane) {
      best_scales[lane] = losses[lane] < best_losses[lane] ? tried[lane] : best_scales[lane];
      best_losses[lane] = std::min(best_losses[lane], losses[lane]);
    }
  }
  for (int lane = 0; lane < kPanelWidth; ++lane) sizes[lane] = best_scales[lane] * row_scales[lane];
  run_steps(problem, sizes, lowest, levels - 1, codes);

  std::array<std::array<uint32_t, kPanelWidth>, cpu::kStepsPerGroup> quads{};
  for (int step = 0; step < kGroup; ++step) {
    const int64_t place = problem.columns[step] % kGroup;
    for (int lane = 0; lane < kPanelWidth; ++lane) {
      rounded[step][lane] = codes[step][lane] * sizes[lane];
      quads[place / 4][lane] |= static_cast<uint32_t>(static_cast<int32_t>(codes[step][lane] + levels))
                                << place % 4 * 8;
    }
  }
  const int64_t groups = ceil_div(result_->columns(), kGroup);
  uint32_t* words = result_->codes().values<uint32_t>().data();
  for (int64_t lane = 0; lane < rows; ++lane) {
    const int64_t index = (problem.first_row + lane) * groups + problem.columns[0] / kGroup;
    if (has_row_scales_)
      scales.values<int8_t>()[scale_index(lane)] = static_cast<int8_t>(best_scales[lane]);
    else
      scales.values<Half>()[scale_index(lane)] = Half(best_scales[lane]);
    for (int quad = 0; quad < cpu::kStepsPerGroup; ++quad)
      add_code_quad(words + index * bits_, bits_, quad, quads[quad][lane]);
  }
}

}  // namespace planish
