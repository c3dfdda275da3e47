#pragma once

#include "ir/overlap_code.h"
#include "quant/sweep.h"

namespace planish {

/// Rounds to Encoding::codebook_weights() by a beam search, in which every path carries its own error feedback. The
/// search runs a group ahead of the sweep, so a nibble is settled only once 32 to 64 more weights have been seen.
/// The columns must be swept in their own order.
class OverlapRounder final : public Rounder {
 public:
  struct Settings {
    int beam = 32;
    /// A row's scale over the one that suits its weights alone. Feedback spreads what has to be coded.
    float widening = 1;
  };

  OverlapRounder(const std::vector<int64_t>& shape, const OverlapCode& code, Settings settings, int threads);
  ~OverlapRounder() override;

  void start_row(int64_t row, std::span<const float> weights) override;
  void round_group(const GroupProblem& problem, Lanes* rounded) override;
  Constant result() const { return result_; }

 private:
  class PanelSearch;

  const OverlapCode& code_;
  float widening_;
  Constant result_;
  std::vector<PanelSearch> searches_;  // for each thread
};

}  // namespace planish
