#pragma once

#include <array>
#include <map>

#include "base/progress.h"
#include "compiler/program.h"
#include "planish/profile.h"

namespace planish {

/// Time and work by kernel, summed over runs, and the first launches one by one.
class Profile {
 public:
  static constexpr size_t kMostCalls = 100'000;

  explicit Profile(const Peaks& peaks) : peaks_(peaks) {}

  /// Seconds since the profile began.
  double now() const { return clock_.seconds(); }
  void add(const Launch& launch, double start, double seconds, const Work& work);

  /// The slowest first.
  std::vector<OperatorTime> operators() const;
  const std::vector<OperatorCall>& calls() const { return calls_; }
  const Peaks& peaks() const { return peaks_; }

 private:
  struct Entry {
    OperatorTime time;
    /// For each peak, the least time of the calls that it binds.
    std::array<double, 3> least_seconds{};
  };

  Peaks peaks_;
  Stopwatch clock_;
  std::map<std::pair<std::string, bool>, Entry> entries_;
  std::vector<OperatorCall> calls_;
};

}  // namespace planish
