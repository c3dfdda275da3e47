#include "runtime/profile.h"

#include <algorithm>
#include <numeric>

namespace planish {

void Profile::add(const Launch& launch, double start, double seconds, const Work& work) {
  const std::string name = launch.name();
  auto& [time, least_seconds] = entries_[{name, launch.is_fallback}];
  ++time.calls;
  time.seconds += seconds;
  time.float_operations += work.float_operations;
  time.integer_operations += work.integer_operations;
  time.bytes += work.bytes;

  // Call by call, since one kernel can be bound by arithmetic in a prompt and by memory in decoding.
  const auto seconds_at = [](double amount, double peak) { return peak > 0 ? amount / peak : 0; };
  const std::array at_peak{seconds_at(work.float_operations, peaks_.float_operations_per_s),
                           seconds_at(work.integer_operations, peaks_.integer_operations_per_s),
                           seconds_at(work.bytes, peaks_.bytes_per_s)};
  const size_t binding = std::ranges::max_element(at_peak) - at_peak.begin();
  least_seconds[binding] += at_peak[binding];

  if (calls_.size() < kMostCalls) calls_.push_back({name, launch.label, start, seconds});
}

std::vector<OperatorTime> Profile::operators() const {
  constexpr std::array kPeakNames{"float", "integer", "memory"};
  std::vector<OperatorTime> sorted;
  sorted.reserve(entries_.size());
  for (const auto& [key, entry] : entries_) {
    OperatorTime& time = sorted.emplace_back(entry.time);
    std::tie(time.name, time.is_fallback) = key;
    const auto& least = entry.least_seconds;
    const double total = std::accumulate(least.begin(), least.end(), 0.0);
    if (total == 0 || time.seconds == 0) continue;
    time.share_of_peak = total / time.seconds;
    time.bound_by = kPeakNames[std::ranges::max_element(least) - least.begin()];
  }
  std::ranges::sort(sorted, std::greater{}, &OperatorTime::seconds);
  return sorted;
}

}  // namespace planish
