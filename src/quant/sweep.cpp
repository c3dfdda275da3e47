#include "quant/sweep.h"

#include <cmath>

#include "backends/cpu/isa.h"
#include "base/error.h"

namespace planish {
namespace {

using cpu::kGroup;
using cpu::kPanelWidth;

class PanelSweep {
 public:
  PanelSweep(const EncodedTensor& weight, const InputTransform& transform, const Feedback& feedback, Rounder& rounder)
      : weight_(weight),
        transform_(transform),
        feedback_(feedback),
        rounder_(rounder),
        size_(std::ssize(feedback.order)),
        rows_(size_ * kPanelWidth),
        columns_(size_),
        errors_(size_) {}

  void run(int64_t first_row) {
    load(first_row);
    const float* gains = feedback_.gains.size() ? feedback_.gains.values<float>().data() : nullptr;
    std::array<Lanes, kGroup> weights, targets, rounded;
    for (int64_t first = 0; first < size_; first += kGroup) {
      for (int64_t step = 0; step < kGroup; ++step) weights[step] = columns_[feedback_.order[first + step]];
      targets = weights;
      if (gains)
        isa_.multiply_panel(
            {gains + first * size_, size_, errors_.data(), kGroup, first, {targets[0].data(), kPanelWidth}, true});
      rounder_.round_group({first_row, &feedback_.order[first], weights.data(), targets.data(), &feedback_.costs[first],
                            gains ? gains + first * size_ + first : nullptr, size_},
                           rounded.data());
      for (int64_t step = 0; step < kGroup; ++step)
        for (int64_t lane = 0; lane < kPanelWidth; ++lane)
          errors_[first + step][lane] = weights[step][lane] - rounded[step][lane];
    }
    std::array<Lanes, 2> sums{};
    for (int64_t step = 0; step < size_; ++step) {
      for (int64_t lane = 0; lane < kPanelWidth; ++lane) {
        sums[0][lane] += errors_[step][lane] * errors_[step][lane];
        sums[1][lane] += columns_[step][lane] * columns_[step][lane];
      }
    }
    for (int64_t lane = 0; lane < std::min(kPanelWidth, weight_.rows() - first_row); ++lane) {
      squared_error += sums[0][lane];
      squared_weights += sums[1][lane];
    }
  }

  double squared_error = 0;
  double squared_weights = 0;

 private:
  void load(int64_t first_row) {
    const int64_t count = std::min(kPanelWidth, weight_.rows() - first_row);
    for (int64_t lane = 0; lane < count; ++lane) {
      const std::span<float> row(&rows_[lane * size_], weight_.columns());
      weight_.decode_row(first_row + lane, row.data());
      transform_.apply_to_weight_row(row.data());
      rounder_.start_row(first_row + lane, row);
    }
    isa_.pack_float_panel({reinterpret_cast<std::byte*>(rows_.data()), DType::f32, count, size_, size_},
                          {columns_[0].data(), kPanelWidth});
  }

  const cpu::Isa& isa_ = cpu::chosen_isa();
  const EncodedTensor& weight_;
  const InputTransform& transform_;
  const Feedback& feedback_;
  Rounder& rounder_;
  int64_t size_;
  std::vector<float> rows_;
  std::vector<Lanes> columns_;
  std::vector<Lanes> errors_;  // by step
};

}  // namespace

double sweep(const EncodedTensor& weight, const InputTransform& transform, const Feedback& feedback, Rounder& rounder,
             ThreadPool& threads) {
  std::vector<PanelSweep> workers(threads.size(), PanelSweep(weight, transform, feedback, rounder));
  threads.for_each(ceil_div(weight.rows(), kPanelWidth), [&](int64_t panel, int thread) {
    check_interrupt();
    workers[thread].run(panel * kPanelWidth);
  });
  weight.release();
  double error = 0;
  double weights = 0;
  for (const PanelSweep& worker : workers) {
    error += worker.squared_error;
    weights += worker.squared_weights;
  }
  return weights > 0 ? std::sqrt(error / weights) : 0;
}

}  // namespace planish
