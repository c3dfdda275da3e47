#include "quant/overlap_rounder.h"

#include <cmath>

#include "base/error.h"
#include "quant/beam.h"
#include "quant/lane_loops.h"

namespace planish {
namespace {

using cpu::kGroup;
using cpu::kPanelWidth;
static_assert(NibbleEffects::kColumns == kGroup);

// Adds what `errors`, of the group at `from`, pass on to the `targets` of the group at `to`.
PLANISH_ALSO_FOR_AVX2 void pass_on(const GroupProblem& problem, const Lanes* errors, int64_t from, int64_t to,
                                   Lanes* targets) {
  for (int64_t step = 0; problem.gains && step < kGroup; ++step) {
    const float* gains = problem.gains + (to + step) * problem.gain_stride + from;
    Lanes sums = targets[step];
    for (int64_t earlier = 0; earlier < std::min(kGroup, to + step - from); ++earlier) {
#pragma GCC unroll 1
      for (int lane = 0; lane < kPanelWidth; ++lane) sums[lane] += gains[earlier] * errors[earlier][lane];
    }
    targets[step] = sums;
  }
}

}  // namespace

class OverlapRounder::PanelSearch {
 public:
  PanelSearch(const OverlapCode& code, const EncodedTensor& result, int beam)
      : code_(code), result_(result), beams_(kPanelWidth, Beam(beam)) {}

  void round_group(const GroupProblem& problem, Lanes* rounded) {
    if (problem.columns[0] == 0) start(problem);
    const bool is_last = problem.steps_left == kGroup;
    if (!is_last) search(problem, kGroup);
    const int64_t bytes = OverlapCode::bytes_in_row(code_.density, kGroup);
    std::fill_n(rounded, kGroup, Lanes{});
    for (int64_t lane = 0; lane < rows_; ++lane) {
      const Beam::Nibbles nibbles = is_last ? beams_[lane].best().nibbles : beams_[lane].settle_earlier();
      const int64_t row = (problem.first_row + lane) * result_.codes().shape()[1];
      std::copy_n(nibbles.begin(), bytes,
                  &result_.codes().values<uint8_t>()[row + problem.columns[0] / kGroup * bytes]);
      std::array<int, kGroup + OverlapCode::kTaps> sums{};
      for (int nibble = 0; nibble < 2 * bytes; ++nibble)
        for (int* sum = &sums[code_.start(nibble)];
             const int8_t tap : code_.book(nibble)[OverlapCode::nibble(nibbles.data(), nibble)])
          *sum++ += tap;
      for (int step = 0; step < kGroup; ++step) rounded[step][lane] = scales_[lane] * static_cast<float>(sums[step]);
      for (int step = 0; step < OverlapCode::kTaps; ++step)
        rounded[step][lane] +=
            std::exchange(tails_[step][lane], scales_[lane] * static_cast<float>(sums[kGroup + step]));
    }
  }

 private:
  void start(const GroupProblem& problem) {
    rows_ = std::min(kPanelWidth, result_.rows() - problem.first_row);
    convert_elements(&result_.scales(0).values<BFloat16>()[problem.first_row], DType::bf16, scales_.data(), DType::f32,
                     rows_);
    tails_ = {};
    for (Beam& beam : beams_) beam.restart();
    search(problem, 0);
  }

  // Through the group `ahead` steps from the problem's first. What open nibbles add, each path knows for itself.
  void search(const GroupProblem& problem, int64_t ahead) {
    std::array<Lanes, kGroup> targets;
    std::copy_n(problem.targets + ahead, kGroup, targets.begin());
    pass_on(problem, problem.weights + ahead, ahead, ahead, targets.data());
    if (ahead) {
      std::array<Lanes, kGroup> open;
      std::copy_n(problem.weights, kGroup, open.begin());
      for (int step = 0; step < OverlapCode::kTaps; ++step)
        std::ranges::transform(open[step], tails_[step], open[step].begin(), std::minus{});
      pass_on(problem, open.data(), 0, ahead, targets.data());
    }

    NibbleEffects::Misses roots{};
    const int64_t columns = std::min<int64_t>(result_.columns() - problem.columns[ahead], std::ssize(roots));
    for (int64_t step = 0; step < columns; ++step) roots[step] = std::sqrt(problem.costs[ahead + step]);
    effects_->prepare(code_, problem.gains ? problem.gains + ahead * (problem.gain_stride + 1) : nullptr,
                      problem.gain_stride, roots, columns);
    for (int64_t lane = 0; lane < rows_; ++lane) {
      std::array<float, kGroup> misses;
      for (int step = 0; step < kGroup; ++step) misses[step] = targets[step][lane] / scales_[lane] * roots[step];
      beams_[lane].advance(*effects_, misses.data(), room_);
    }
  }

  const OverlapCode& code_;
  const EncodedTensor& result_;
  std::vector<Beam> beams_;
  Beam::Room room_;
  std::unique_ptr<NibbleEffects> effects_ = std::make_unique<NibbleEffects>();
  int64_t rows_ = 0;
  Lanes scales_{};
  std::array<Lanes, OverlapCode::kTaps> tails_{};  // what settled nibbles add to the problem's group
};

OverlapRounder::OverlapRounder(const std::vector<int64_t>& shape, const OverlapCode& code, Settings settings,
                               int threads)
    : code_(code),
      widening_(settings.widening),
      result_(std::make_shared<EncodedTensor>(EncodedTensor::blank(shape, Encoding::codebook_weights(code.density)))) {
  for (int thread = 0; thread < threads; ++thread) searches_.emplace_back(code, *result_, settings.beam);
}

OverlapRounder::~OverlapRounder() = default;

void OverlapRounder::start_row(int64_t row, std::span<const float> weights) {
  constexpr double kSmallestScale = 1e-30;  // has a finite reciprocal
  double power = 0;
  for (const float weight : weights) power += double{weight} * weight;
  const double scale = widening_ * std::sqrt(power / static_cast<double>(weights.size())) / code_.deviation;
  result_->scales(0).values<BFloat16>()[row] = BFloat16(static_cast<float>(std::max(scale, kSmallestScale)));
}

void OverlapRounder::round_group(const GroupProblem& problem, Lanes* rounded) {
  PLANISH_CHECK(problem.columns[kGroup - 1] == problem.columns[0] + kGroup - 1);
  searches_[problem.thread].round_group(problem, rounded);
}

}  // namespace planish
