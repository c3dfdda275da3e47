#pragma once

#include "backends/cpu/kernels.h"

namespace planish::cpu {

/// Activations that are ready to be multiplied: as int8 if there are `codes`, and otherwise as floats. Either way a row
/// is filled up to whole groups.
struct StagedRows {
  int64_t rows = 0;
  Int8Rows codes{};
  FloatRows floats{};
};

/// The weight of a product, in any encoding that the CPU has loops for. Linear and Conv kernels share it.
class WeightMatrix {
 public:
  /// One call makes this many outputs: few enough to share a narrow matrix evenly among threads, and enough to write
  /// whole pairs of cache lines.
  static constexpr int64_t kStripWidth = 2 * kPanelWidth;

  static bool can_hold(const Value& weight);
  WeightMatrix(const Value& weight, const KernelContext& context);

  int64_t outputs() const { return outputs_; }
  int64_t depth() const { return depth_; }
  int64_t groups() const { return ceil_div(depth_, kGroup); }
  int64_t strips() const { return ceil_div(outputs_, kStripWidth); }
  const std::string& code_name() const { return code_name_; }
  /// What multiply() needs of scratch memory.
  int64_t panel_bytes(bool is_int8) const;
  /// Of each output's weights. Only for integer ones.
  std::vector<float> row_sums() const;

  /// The strip of outputs from `first` on, plus any bias. `weight` is the operand, which float weights are read from.
  void multiply(const StagedRows& x, const TensorView& weight, const float* bias, int64_t first, FloatRows sums,
                std::byte* panel) const;

 private:
  FloatWeightRows float_rows(const TensorView& weight, int64_t output, int64_t start, int64_t depth) const;
  void multiply_directly(const StagedRows& x, const TensorView& weight, int64_t output, FloatRows sums) const;
  void multiply_by_panels(const StagedRows& x, const TensorView& weight, int64_t output, FloatRows sums,
                          float* panel) const;

  const Isa& isa_;
  int64_t outputs_;
  int64_t depth_;
  std::string code_name_;
  std::shared_ptr<const PackedWeight> packed_;  // null for float weights
};

}  // namespace planish::cpu
