#include "base/error.h"
#include "base/progress.h"
#include "base/system.h"
#include "planish/planish.h"

namespace planish {

std::string_view version() { return planish_version(); }

void interrupt() noexcept { request_interrupt(); }

void show_progress(bool show) { set_quiet(!show); }

}  // namespace planish
