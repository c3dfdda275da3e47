#pragma once

#include "planish/benchmark.h"
#include "planish/evaluate.h"
#include "planish/model.h"
#include "planish/quantize.h"

namespace planish {

PLANISH_API std::string_view version();

/// Makes the work in progress throw Interrupted. Safe in a signal handler.
PLANISH_API void interrupt() noexcept;

/// Progress and notes go to stderr unless this turns them off. Warnings always do.
PLANISH_API void show_progress(bool show);

}  // namespace planish
