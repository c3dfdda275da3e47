#pragma once

#include <fmt/format.h>

#include <string_view>
#include <utility>

#include "planish/error.h"

namespace planish {

/// Throws for bad input. Say where, what was found, what was needed and what to do next.
template <class Kind = Error, class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> message, Args&&... args) {
  throw Kind(fmt::format(message, std::forward<Args>(args)...));
}

[[noreturn]] void fail_check(const char* condition, const char* file, int line);

/// Makes long work throw Interrupted at its next check. Safe in a signal handler.
void request_interrupt() noexcept;
bool interrupt_requested() noexcept;
/// Throws Interrupted, and withdraws the request, if there is one.
void check_interrupt();
/// Work on this thread also counts as interrupted while `is_stopped` says so. It may be null. Returns the one before.
using StopCheck = bool (*)() noexcept;
StopCheck exchange_stop_check(StopCheck is_stopped) noexcept;

}  // namespace planish

/// For our own bugs only; input is checked with fail().
#define PLANISH_CHECK(condition) \
  (static_cast<bool>(condition) ? void() : ::planish::fail_check(#condition, __FILE_NAME__, __LINE__))
