#include <csignal>
#include <cstdio>

#include "base/error.h"
#include "cli/flags/command_line.h"

namespace planish::cli {
namespace {

enum ExitStatus { kFailed = 1, kBadUsage = 2, kMissedBudget = 3, kInterrupted = 130 };

// Every output has a temporary name or none until it is whole, so stopping is always safe.
void stop_on_signals() {
  struct sigaction action{};
  action.sa_handler = [](int signal) {  // no SA_RESTART: a read from the terminal must end too
    if (signal != SIGINT) must_exit = 1;
    interrupt();
    request_interrupt();  // the command reads and writes its own files with its own copy of the base layer
  };
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) {
    struct sigaction inherited{};
    sigaction(signal, nullptr, &inherited);
    if (signal != SIGHUP || inherited.sa_handler != SIG_IGN) sigaction(signal, &action, nullptr);  // respects nohup
  }
  std::signal(SIGXFSZ, SIG_IGN);  // so that a write past the limit on file size fails like any other
}

int report(const char* message, int status) {
  const LaunchedRank own = launched_rank();
  std::fprintf(stderr, "error: %s%s\n", own.size > 1 ? fmt::format("on rank {}: ", own.rank).c_str() : "", message);
  return status;
}

}  // namespace
}  // namespace planish::cli

int main(int argc, char** argv) {
  using namespace planish;
  using namespace planish::cli;
  stop_on_signals();
  try {
    return CommandLine().run(argc, argv);
  } catch (const Interrupted&) {
    return report("interrupted; nothing was left half-written.", kInterrupted);
  } catch (const UsageError& error) {
    return report(error.what(), kBadUsage);
  } catch (const BudgetError& error) {
    return report(error.what(), kMissedBudget);
  } catch (const std::bad_alloc&) {
    return report("out of memory. Close other programs, or use a smaller model or input.", kFailed);
  } catch (const std::exception& error) {
    return report(error.what(), kFailed);
  }
}
