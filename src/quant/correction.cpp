#include "quant/correction.h"

#include "backends/cpu/isa.h"
#include "base/error.h"

namespace planish {

Correction::Correction(const Tensor& drift, Of of, float share, const InputTransform& transform,
                       const Feedback& feedback, ThreadPool& threads)
    : of_(of), moves_(DType::f32, {drift.shape()[0], std::ssize(feedback.order)}) {
  const int64_t width = drift.shape()[1];
  const int64_t size = moves_.shape()[1];
  threads.for_each(ceil_div(drift.shape()[0], cpu::kPanelWidth), [&](int64_t panel, int) {
    check_interrupt();
    const int64_t first = panel * cpu::kPanelWidth;
    const int64_t count = std::min(cpu::kPanelWidth, drift.shape()[0] - first);
    const cpu::FloatRows rows = cpu::FloatRows{moves_.values<float>().data(), size}.from(first);
    std::vector<Lanes> by_step(size);
    for (int64_t lane = 0; lane < count; ++lane) {
      std::copy_n(&drift.values<float>()[(first + lane) * width], width, rows.row(lane));
      transform.apply_to_input_row(rows.row(lane));
      for (int64_t step = 0; step < size; ++step) by_step[step][lane] = share * rows.row(lane)[feedback.order[step]];
    }
    feedback.solve(by_step);
    for (int64_t lane = 0; lane < count; ++lane)
      for (int64_t step = 0; step < size; ++step) rows.row(lane)[feedback.order[step]] = by_step[step][lane];
  });
}

void Correction::apply(int64_t first_row, int64_t count, cpu::ConstRows source, cpu::FloatRows transformed) const {
  static const cpu::Isa& isa = cpu::chosen_isa();
  const cpu::ConstRows moves{moves_.values<float>().data(), moves_.shape()[1]};
  for (int64_t row = 0; of_ == Of::outputs && row < count; ++row)
    isa.scale_shift(transformed.row(row), nullptr, moves.row(first_row + row), moves.stride, transformed.row(row));
  // A few rows of the moves at a time, which the hardware can follow.
  constexpr int64_t kDepth = 16;
  for (int64_t first = 0; of_ == Of::inputs && first < moves_.shape()[0]; first += kDepth)
    isa.multiply_panel({.a = source.data + first,
                        .a_row = source.stride,
                        .b = moves.row(first),
                        .rows = count,
                        .depth = std::min(kDepth, moves_.shape()[0] - first),
                        .c = transformed,
                        .accumulate = true,
                        .b_step = moves.stride,
                        .panels = moves.stride / cpu::kPanelWidth});
}

}  // namespace planish
