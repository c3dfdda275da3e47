#include "text/jinja/limits.h"

#include "base/error.h"

namespace planish::jinja {
namespace {

struct Usage {
  bool metered = false;
  int64_t steps = 0;
  int64_t live_bytes = 0;
};
thread_local Usage thread_usage;

}  // namespace

Meter::Meter() { thread_usage = {.metered = true}; }
Meter::~Meter() { thread_usage = {}; }

void spend_steps(int64_t steps) {
  if (!thread_usage.metered) return;
  thread_usage.steps += steps;
  if (thread_usage.steps > kMaxSteps) fail("it takes more than {} steps", kMaxSteps);
}

void check_size(size_t bytes) {
  if (bytes > kMaxValueBytes)
    fail("a text or list grows beyond {} MB. Give fewer or shorter messages.", kMaxValueBytes / 1'000'000);
}

Reservation::Reservation(size_t bytes) : bytes_(static_cast<int64_t>(bytes)) {
  spend_bytes(bytes);
  if (!thread_usage.metered) return;
  thread_usage.live_bytes += bytes_;
  if (thread_usage.live_bytes > kMaxLiveBytes) fail("it needs more than {} MB of memory", kMaxLiveBytes / 1'000'000);
}

Reservation::~Reservation() {
  if (thread_usage.metered) thread_usage.live_bytes -= bytes_;
}

Descent::Descent(int& depth, int limit) : depth_(depth) {
  if (depth >= limit) fail("it is nested more than {} levels deep", limit);
  ++depth;
}

}  // namespace planish::jinja
