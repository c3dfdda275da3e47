#include "quant/sweep.h"

#include <cmath>
#include <numeric>

#include "backends/cpu/isa.h"
#include "base/error.h"

namespace planish {
namespace {

using cpu::kGroup;
using cpu::kPanelWidth;

struct SweepSums {
  double squared_error = 0;
  double squared_weights = 0;
  double loss = 0;
};

class PanelSweep {
 public:
  PanelSweep(const EncodedTensor& weight, const InputTransform& transform, const Feedback& feedback, Rounder& rounder,
             const Correction* correction)
      : weight_(weight),
        transform_(transform),
        feedback_(feedback),
        rounder_(rounder),
        correction_(correction),
        size_(std::ssize(feedback.order)),
        gains_(feedback.gains.size() ? feedback.gains.values<float>().data() : nullptr),
        rows_(size_ * kPanelWidth),
        weights_(size_),
        errors_(size_) {}

  SweepSums run(int64_t first_row, int thread) {
    load(first_row);
    std::array<Lanes, 2 * kGroup> targets;
    std::array<Lanes, kGroup> rounded;
    std::array<Lanes, 3> sums{};
    std::copy_n(weights_.begin(), kGroup, &targets[kGroup]);
    for (int64_t first = 0; first < size_; first += kGroup) {
      std::copy_n(&targets[kGroup], kGroup, targets.begin());
      if (first > 0) pass_on(first - kGroup, first, first, targets.data());
      if (first + kGroup < size_) {
        std::copy_n(&weights_[first + kGroup], kGroup, &targets[kGroup]);
        pass_on(0, first, first + kGroup, &targets[kGroup]);
      }
      rounder_.round_group(
          {first_row, &feedback_.order[first], &weights_[first], targets.data(), &feedback_.costs[first],
           gains_ ? gains_ + first * size_ + first : nullptr, size_, size_ - first, thread},
          rounded.data());
      for (int64_t step = 0; step < kGroup; ++step) {
        const Lanes weights = weights_[first + step];
        const bool is_padding = feedback_.order[first + step] >= weight_.columns();
        Lanes target = targets[step];
        for (int64_t earlier = first; gains_ && earlier < first + step; ++earlier)
          for (int64_t lane = 0; lane < kPanelWidth; ++lane)
            target[lane] += gains_[(first + step) * size_ + earlier] * errors_[earlier][lane];
        for (int64_t lane = 0; lane < kPanelWidth; ++lane) {
          const float error = errors_[first + step][lane] = is_padding ? 0 : weights[lane] - rounded[step][lane];
          const float miss = is_padding ? 0 : target[lane] - rounded[step][lane];
          sums[0][lane] += error * error;
          sums[1][lane] += weights[lane] * weights[lane];
          sums[2][lane] += feedback_.costs[first + step] * miss * miss;
        }
      }
    }
    const auto total = [&](const Lanes& lanes) {
      return std::accumulate(lanes.begin(), lanes.begin() + std::min(kPanelWidth, weight_.rows() - first_row), 0.0);
    };
    return {total(sums[0]), total(sums[1]), total(sums[2])};
  }

 private:
  // From the steps `begin` to `end`, to the group at `to`.
  void pass_on(int64_t begin, int64_t end, int64_t to, Lanes* targets) const {
    if (gains_)
      isa_.multiply_panel({gains_ + to * size_ + begin,
                           size_,
                           &errors_[begin],
                           kGroup,
                           end - begin,
                           {targets->data(), kPanelWidth},
                           true});
  }

  void load(int64_t first_row) {
    const int64_t count = std::min(kPanelWidth, weight_.rows() - first_row);
    const cpu::FloatRows rows{rows_.data(), size_};
    for (int64_t lane = 0; lane < count; ++lane) weight_.decode_row(first_row + lane, rows.row(lane));
    if (correction_) untransformed_ = rows_;
    for (int64_t lane = 0; lane < count; ++lane) transform_.apply_to_weight_row(rows.row(lane));
    if (correction_) correction_->apply(first_row, count, {untransformed_.data(), size_}, rows);
    for (int64_t lane = 0; lane < count; ++lane)
      rounder_.start_row(first_row + lane, std::span(rows.row(lane), weight_.columns()));
    std::vector<Lanes>& by_column = errors_;
    isa_.pack_float_panel({reinterpret_cast<std::byte*>(rows_.data()), DType::f32, count, size_, size_},
                          {by_column[0].data(), kPanelWidth});
    for (int64_t step = 0; step < size_; ++step) weights_[step] = by_column[feedback_.order[step]];
  }

  const cpu::Isa& isa_ = cpu::chosen_isa();
  const EncodedTensor& weight_;
  const InputTransform& transform_;
  const Feedback& feedback_;
  Rounder& rounder_;
  const Correction* correction_;
  int64_t size_;
  const float* gains_;
  std::vector<float> rows_;
  std::vector<float> untransformed_;
  // By step.
  std::vector<Lanes> weights_;
  std::vector<Lanes> errors_;
};

}  // namespace

SweepErrors sweep(const EncodedTensor& weight, const InputTransform& transform, const Feedback& feedback,
                  Rounder& rounder, ThreadPool& threads, const Correction* correction) {
  std::vector<PanelSweep> workers(threads.size(), PanelSweep(weight, transform, feedback, rounder, correction));
  std::vector<SweepSums> panels(ceil_div(weight.rows(), kPanelWidth));  // so that their order of addition is fixed
  threads.for_each(std::ssize(panels), [&](int64_t panel, int thread) {
    check_interrupt();
    panels[panel] = workers[thread].run(panel * kPanelWidth, thread);
  });
  weight.release();
  SweepSums all;
  for (const SweepSums& sums : panels)
    all = {all.squared_error + sums.squared_error, all.squared_weights + sums.squared_weights, all.loss + sums.loss};
  return {all.squared_weights > 0 ? std::sqrt(all.squared_error / all.squared_weights) : 0, all.loss};
}

}  // namespace planish
