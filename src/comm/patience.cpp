#include <thread>

#include "base/error.h"
#include "base/progress.h"
#include "base/strings.h"
#include "base/system.h"
#include "comm/group.h"

namespace planish::comm {

double usual_longest_wait() {
  const double seconds = parse_number(environment("PLANISH_COMM_TIMEOUT").value_or("600")).value_or(0);
  if (seconds <= 0) fail<UsageError>("PLANISH_COMM_TIMEOUT must be a number of seconds above 0, such as 600.");
  return seconds;
}

Patience patience(double longest, std::function<std::string(int)> name_of_peer) {
  // Longer than the ranks of one step usually lie apart.
  static constexpr double kSpinSeconds = 0.02;
  // Its last message may still be on the way.
  static constexpr double kSecondsAfterLeaving = 2;
  return [longest, name = std::move(name_of_peer), watch = Stopwatch(), seen_at = 0.0](int peer,
                                                                                       bool has_left) mutable {
    const double waited = watch.seconds();
    if (!has_left) seen_at = waited;
    if (waited < kSpinSeconds) return std::this_thread::yield();
    check_interrupt();
    if (waited - seen_at > kSecondsAfterLeaving)
      fail("{} has ended while this rank waits for it. See whether it failed, and make the same calls on all ranks.",
           name(peer));
    if (waited > longest)
      fail("{} has not answered for {:g} s. Make the same calls on all ranks, or raise PLANISH_COMM_TIMEOUT.",
           name(peer), longest);
    std::this_thread::sleep_for(std::chrono::microseconds(200));
  };
}

}  // namespace planish::comm
