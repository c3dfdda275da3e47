#pragma once

#include "base/thread_pool.h"
#include "planish/evaluate.h"
#include "runtime/decoder.h"

namespace planish {

/// Rows scored at a time. Logits for more would be the largest thing in memory.
inline constexpr int64_t kScoredRows = 132;

/// A mean over tokens. Tokens of one window are not independent, so the error also looks at the windows' means.
class WindowedMean {
 public:
  void add(double value);
  void end_window();
  bool is_empty() const { return windows_.empty(); }
  /// One value has no spread to go by, so its error is NaN.
  Estimate estimate() const;

 private:
  struct Sum {
    double total = 0;
    double count = 0;
  };
  Sum open_;
  std::vector<Sum> windows_;
  double squares_ = 0;
};

/// Scores the predictions from position `skip` on in each window. Each model needs room for one window.
/// `reference` may be null.
std::vector<Scores> score_windows(std::span<Decoder* const> models, Decoder* reference,
                                  std::span<const std::vector<TokenId>> windows, int64_t skip, ThreadPool& threads);

}  // namespace planish
