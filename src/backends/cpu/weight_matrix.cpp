#include "backends/cpu/weight_matrix.h"

#include <numeric>

namespace planish::cpu {
namespace {

// With float activations: up to this many rows read the weights directly, and more share a panel of this depth.
constexpr int64_t kDirectRows = 2;
constexpr int64_t kPanelDepth = 512;

bool holds_packed_codes(const Value& weight) { return weight.constant && weight.type.encoding.is_packed(); }

}  // namespace

bool WeightMatrix::can_hold(const Value& weight) {
  return !holds_packed_codes(weight) || PackedWeight::can_hold(weight.type.encoding);
}

WeightMatrix::WeightMatrix(const Value& weight, const KernelContext& context)
    : isa_(context.isa),
      outputs_(*weight.shape()[0].known()),
      depth_(*weight.shape()[1].known()),
      code_name_((weight.constant ? weight.type.encoding : Encoding{}).code_name()),
      packed_(holds_packed_codes(weight) ? context.weights.get(weight.constant) : nullptr) {}

int64_t WeightMatrix::panel_bytes(bool is_int8) const {
  return is_int8 ? groups() * kIntegerScratchPerGroup : kPanelDepth * kPanelWidth * int64_t{sizeof(float)};
}

std::vector<float> WeightMatrix::row_sums() const {
  std::vector<float> sums(outputs_);
  std::vector<float> row(depth_);
  for (int64_t output = 0; output < outputs_; ++output) {
    packed_->decode_row(output, row.data());
    sums[output] = static_cast<float>(std::accumulate(row.begin(), row.end(), 0.0));
  }
  return sums;
}

void WeightMatrix::multiply(const StagedRows& x, const TensorView& weight, const float* bias, int64_t first,
                            FloatRows sums, std::byte* panel) const {
  const int64_t width = std::min(kStripWidth, outputs_ - first);
  for (int64_t column = 0; column < width; column += kPanelWidth) {
    const int64_t output = first + column;
    if (x.codes.codes)
      isa_.multiply_int8(packed_->panel(output / kPanelWidth), x.codes, x.rows, sums.from(0, column), panel);
    else if (x.rows <= kDirectRows)
      multiply_directly(x, weight, output, sums.from(0, column));
    else
      multiply_by_panels(x, weight, output, sums.from(0, column), reinterpret_cast<float*>(panel));
  }
  const float* scales = packed_ && packed_->row_scales() ? packed_->row_scales() + first : nullptr;
  if (!scales && !bias) return;
  for (int64_t row = 0; row < x.rows; ++row)
    isa_.scale_shift(sums.row(row), scales, bias ? bias + first : nullptr, width, sums.row(row));
}

FloatWeightRows WeightMatrix::float_rows(const TensorView& weight, int64_t output, int64_t start, int64_t depth) const {
  return {weight.as<std::byte>() + (output * depth_ + start) * size_of(weight.dtype), weight.dtype,
          std::min(kPanelWidth, outputs_ - output), depth_, depth};
}

void WeightMatrix::multiply_directly(const StagedRows& x, const TensorView& weight, int64_t output,
                                     FloatRows sums) const {
  for (int64_t row = 0; row < x.rows; ++row) {
    if (packed_ && packed_->is_general())
      isa_.dot_general_panel(packed_->general_panel(output / kPanelWidth), x.floats.row(row), sums.row(row));
    else if (packed_)
      isa_.dot_integer_panel(packed_->panel(output / kPanelWidth), x.floats.row(row), sums.row(row));
    else
      isa_.dot_float_rows(float_rows(weight, output, 0, depth_), x.floats.row(row), sums.row(row));
  }
}

void WeightMatrix::multiply_by_panels(const StagedRows& x, const TensorView& weight, int64_t output, FloatRows sums,
                                      float* panel) const {
  for (int64_t start = 0; start < depth_; start += kPanelDepth) {
    const int64_t depth = std::min(kPanelDepth, depth_ - start);
    if (packed_ && packed_->is_general()) {
      const GeneralPanel whole = packed_->general_panel(output / kPanelWidth);
      isa_.expand_general_panel({whole.format, whole.data, start / kGroup, ceil_div(start + depth, kGroup)}, panel);
    } else if (packed_) {
      const IntegerPanel whole = packed_->panel(output / kPanelWidth);
      const int64_t skipped = IntegerPanel::scales_offset(whole.bits, start / kGroup);
      isa_.expand_integer_panel({whole.data + skipped, whole.bits, ceil_div(depth, kGroup)}, panel);
    } else {
      isa_.pack_float_panel(float_rows(weight, output, start, depth), panel);
    }
    isa_.multiply_panel({x.floats.data + start, x.floats.stride, panel, x.rows, depth, sums, start > 0});
  }
}

}  // namespace planish::cpu
