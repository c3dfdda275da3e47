#pragma once

#include "planish/benchmark.h"
#include "planish/compress.h"
#include "planish/evaluate.h"
#include "planish/model.h"
#include "planish/ops.h"
#include "planish/quantize.h"
#include "planish/vptq.h"

namespace planish {

PLANISH_API std::string_view version();

/// For Ctrl-C: makes one call throw Interrupted, the first on any thread to notice. Safe in a signal handler.
/// To stop a particular generation, throw from its `on_text`.
PLANISH_API void interrupt() noexcept;

/// Progress and notes go to stderr unless this turns them off. Warnings always do.
PLANISH_API void show_progress(bool show);

}  // namespace planish
