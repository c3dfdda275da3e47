#pragma once

#include "quant/sweep.h"

namespace planish {

/// Rounds to Encoding::byte_weights() or rows_of(). It keeps each pair of integers within cpu::kLargestBytePair. That
/// costs about a third of a bit. On x86 without VNNI it saves planish a quarter of the instructions, and keeps ONNX
/// Runtime's sums from saturating.
class ByteRounder final : public Rounder {
 public:
  explicit ByteRounder(const std::vector<int64_t>& shape, const Encoding& encoding = Encoding::byte_weights());

  void start_row(int64_t row, std::span<const float> weights) override;
  void round_group(const GroupProblem& problem, Lanes* rounded) override;
  Constant result() const { return result_; }

 private:
  Constant result_;
  int64_t span_;  // of a scale
  bool is_fp8_;
};

}  // namespace planish
