#pragma once

#include "convert/gguf/blocks.h"
#include "quant/sweep.h"

namespace planish {

/// Rounds to any of GGUF's block types. The f16 scales of 256 weights are fixed from the row as it is. For each 16 or
/// 32 weights it then runs the sweep's steps on many of the grids that those leave, and keeps the one with the least
/// output error.
class BlockRounder final : public Rounder {
 public:
  /// Rows must be whole blocks.
  BlockRounder(const std::vector<int64_t>& shape, const Encoding& encoding);

  void start_row(int64_t row, std::span<const float> weights) override;
  void round_group(const GroupProblem& problem, Lanes* rounded) override;
  Constant result() const { return result_; }

 private:
  const GgmlType& type_;
  Constant result_;
};

}  // namespace planish
