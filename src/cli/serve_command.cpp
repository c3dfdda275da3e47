#include <atomic>

#include "base/error.h"
#include "base/progress.h"
#include "cli/output.h"

namespace planish::cli {
namespace {

using command_host::Ending;

std::atomic<Ending> asked_ending = Ending::none;
std::atomic<bool> was_interrupted = false;

// In place of those that interrupt the model: a step that is cut short would fail the whole batch.
void end_on_signals() {
  struct sigaction action{};
  action.sa_flags = SA_RESTART;
  action.sa_handler = [](int signal) {
    if (signal == SIGINT) was_interrupted = true;
    asked_ending = signal != SIGINT && asked_ending == Ending::none ? Ending::drain : Ending::now;
  };
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) {
    struct sigaction inherited{};
    sigaction(signal, nullptr, &inherited);
    if (inherited.sa_handler != SIG_IGN) sigaction(signal, &action, nullptr);
  }
  std::signal(SIGPIPE, SIG_IGN);  // a closed log must not end the server
}

}  // namespace

void serve_command(const Common& common, const ServeArguments& arguments) {
  command_host::ServeOptions options = arguments.options;
  if (options.api_key.empty()) options.api_key = environment("PLANISH_API_KEY").value_or("");
  const auto announce = [&](const command_host::Serving& serving) {
    end_on_signals();
    if (interrupt_requested()) throw Interrupted("interrupted");
    if (!common.json)
      return print(fmt::format("Serving {} at {}/v1, on the {}, with a context of {} tokens.\n", serving.name,
                               serving.url, hardware_of(serving.backend), serving.context));
    print_json({{"url", serving.url},
                {"port", serving.port},
                {"model", serving.name},
                {"backend", serving.backend},
                {"context", serving.context},
                {"cache_tokens", serving.cache_tokens}});
  };
  command_host::serve_model(arguments.model, common.runtime, options, announce, [] { return asked_ending.load(); });
  if (was_interrupted && !is_helper(common)) throw Interrupted("interrupted");
}

}  // namespace planish::cli
