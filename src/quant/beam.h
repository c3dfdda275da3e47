#pragma once

#include <vector>

#include "ir/overlap_code.h"

namespace planish {

/// What each choice of nibble does over the 32 columns of its group and the 32 of the next. Feedback is linear, so that
/// is the same for every path and every row. A miss is a target less its rounded value, times the root of its cost.
struct NibbleEffects {
  static constexpr int kColumns = 32;
  static constexpr int kReach = 2 * kColumns;
  static constexpr int kMostSettled = 3;
  using Misses = std::array<float, kReach>;

  struct alignas(64) Step {
    std::array<Misses, OverlapCode::kEntries> of_entry;
    /// The same for the columns that no later nibble reaches, with the entries side by side.
    std::array<std::array<float, OverlapCode::kEntries>, kMostSettled> settled;
  };

  /// `gains` and `roots` start at the group, and `columns` of them are left; see GroupProblem.
  void prepare(const OverlapCode& code, const float* gains, int64_t gain_stride, const Misses& roots, int64_t columns);

  int density = 0;
  std::array<Step, kColumns> steps;
};

/// The best few ways to code a row so far.
class Beam {
 public:
  /// A group's, two in each byte.
  using Nibbles = std::array<uint8_t, NibbleEffects::kColumns / 2>;

  struct alignas(32) Path {
    NibbleEffects::Misses misses;
    Nibbles nibbles;
    Nibbles earlier;  ///< Of the group before.
    float cost;
    uint32_t recent;
  };

  /// The memory that one thread's beams share.
  struct Room {
    std::vector<Path> paths;
    std::vector<std::array<int32_t, OverlapCode::kEntries>> costs;
    std::vector<uint64_t> marks;
  };

  explicit Beam(int width) : width_(width) { restart(); }
  void restart();
  /// Takes every path through the next group, whose misses would be `common` if no open nibble added anything.
  void advance(const NibbleEffects& effects, const float* common, Room& room);
  /// Keeps only the paths that agree with the best on the group before the last, and gives those nibbles.
  Nibbles settle_earlier();
  const Path& best() const;

 private:
  int width_;
  int count_ = 0;
  /// How far above the least cost the last cut lay, for each place in a period.
  std::array<float, OverlapCode::kDensest> spreads_{};
  std::vector<Path> paths_;
};

}  // namespace planish
