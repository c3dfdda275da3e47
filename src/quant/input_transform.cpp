#include "quant/input_transform.h"

#include <cmath>
#include <random>

#include "backends/cpu/isa.h"
#include "ops/quantization.h"
#include "quant/statistics.h"

namespace planish {

InputTransform::InputTransform(int64_t width, std::vector<float> factors, bool rotate) : forward_(std::move(factors)) {
  const int64_t largest_block = std::min(width & -width, Encoding::kActivationGroup);
  if (rotate && largest_block >= Rotate::kMinBlock) block_ = largest_block;
  if (forward_.empty() && !block_) return;

  if (forward_.empty()) forward_.resize(width, 1);
  // Without random signs, the rotation would gather a common offset of the channels into one of them.
  for (std::mt19937 random(1); float& factor : forward_) {
    factor = static_cast<float>(BFloat16(block_ && random() % 2 ? -factor : factor));
    inverse_.push_back(1 / factor);
  }
  const int64_t channels = std::ssize(forward_);
  factors_ = make_constant(converted(make_tensor(DType::f32, {channels}, forward_), DType::bf16));
  for (std::vector<float>* list : {&forward_, &inverse_}) {
    list->resize(width);
    for (int64_t column = channels; column < width; ++column) (*list)[column] = (*list)[column - channels];
  }
}

void InputTransform::scale_and_rotate(float* row, const std::vector<float>& scales) const {
  static const cpu::Isa& isa = cpu::chosen_isa();
  isa.scale_shift(row, scales.data(), nullptr, std::ssize(scales), row);
  if (block_) isa.rotate(row, std::ssize(scales), block_);
}

void InputTransform::apply_to_weight_row(float* row) const { scale_and_rotate(row, inverse_); }
void InputTransform::apply_to_input_row(float* row) const { scale_and_rotate(row, forward_); }

void InputTransform::apply_to_hessian(const Tensor& hessian, ThreadPool& threads) const {
  if (!factors_) return;
  const int64_t width = hessian.shape()[0];
  float* entries = hessian.values<float>().data();
  const auto transform_rows = [&] {
    threads.for_each(width, [&](int64_t row, int) { scale_and_rotate(entries + row * width, forward_); });
  };
  transform_rows();
  transpose_square(entries, width, threads);
  transform_rows();
}

}  // namespace planish
