#pragma once

#include "quant/sweep.h"

namespace planish {

/// Rounds to Encoding::byte_weights(), and keeps each pair of codes within cpu::kLargestBytePair. That costs about
/// a third of a bit, and saves a quarter of the instructions on x86 without VNNI.
class ByteRounder final : public Rounder {
 public:
  explicit ByteRounder(const std::vector<int64_t>& shape);

  void start_row(int64_t row, std::span<const float> weights) override;
  void round_group(const GroupProblem& problem, Lanes* rounded) override;
  Constant result() const { return result_; }

 private:
  Constant result_;
};

}  // namespace planish
