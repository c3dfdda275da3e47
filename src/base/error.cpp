#include "base/error.h"

#include <atomic>

namespace planish {
namespace {
std::atomic<bool> interrupt_pending{false};
thread_local StopCheck stop_check = nullptr;
}  // namespace

void fail_check(const char* condition, const char* file, int line) {
  fail("internal check failed at {}:{}: {}. This is a bug in planish; please report it.", file, line, condition);
}

void request_interrupt() noexcept { interrupt_pending.store(true, std::memory_order_relaxed); }

bool interrupt_requested() noexcept {
  return interrupt_pending.load(std::memory_order_relaxed) || (stop_check && stop_check());
}

void check_interrupt() {
  if (interrupt_requested() && (interrupt_pending.exchange(false) || (stop_check && stop_check())))
    throw Interrupted("interrupted");
}

StopCheck exchange_stop_check(StopCheck is_stopped) noexcept { return std::exchange(stop_check, is_stopped); }

}  // namespace planish
