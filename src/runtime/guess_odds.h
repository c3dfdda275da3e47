#pragma once

namespace planish {

/// How often guesses of some kind have lately been right.
class GuessOdds {
 public:
  explicit GuessOdds(double prior) : right_(prior * kPriorWeight) {}

  double chance() const { return right_ / all_; }
  void record(bool was_right) {
    right_ = kMemory * right_ + (was_right ? 1 : 0);
    all_ = kMemory * all_ + 1;
  }

 private:
  static constexpr double kPriorWeight = 4;
  static constexpr double kMemory = 1 - 1.0 / 24;

  double right_;
  double all_ = kPriorWeight;
};

}  // namespace planish
