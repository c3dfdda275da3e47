#include "base/error.h"

#include <atomic>

namespace planish {
namespace {
std::atomic<bool> interrupt_pending{false};
}

void fail_check(const char* condition, const char* file, int line) {
  fail("internal check failed at {}:{}: {}. This is a bug in planish; please report it.", file, line, condition);
}

void request_interrupt() noexcept { interrupt_pending.store(true, std::memory_order_relaxed); }

bool interrupt_requested() noexcept { return interrupt_pending.load(std::memory_order_relaxed); }

void check_interrupt() {
  if (interrupt_requested() && interrupt_pending.exchange(false)) throw Interrupted("interrupted");
}

}  // namespace planish
