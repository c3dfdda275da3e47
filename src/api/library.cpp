#include "api/command_host.h"
#include "backends/cpu/isa.h"
#include "base/error.h"
#include "base/progress.h"
#include "base/system.h"
#include "convert/bundle.h"
#include "planish/planish.h"

namespace planish {

std::string_view version() { return planish_version(); }

std::string command_host::instruction_set() { return std::string(cpu::chosen_isa().name); }

std::vector<std::string> command_host::files_of(const std::string& model, const RuntimeOptions& runtime) try {
  const std::vector<Path> files = load_bundle(model, Contents::interface, runtime).files;
  return {files.begin(), files.end()};
} catch (const Error&) {
  return {};
}

void interrupt() noexcept { request_interrupt(); }

void show_progress(bool show) { set_quiet(!show); }

}  // namespace planish
