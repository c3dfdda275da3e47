#pragma once

#include "backends/pim/simulator/script.h"

// Estimates in cycles, from formulas over whole sweeps. They place no single command, and so are quick enough to search
// with.

namespace planish::pim {

/// With its upload, read-back and final sums.
double estimate_launch(const Hardware& device, const Script& script);
/// What one more launch costs beside sharing one.
double estimate_mode_switches(const Hardware& device);
double estimate_traffic(const Hardware& device, int64_t bytes_read, int64_t bytes_written);

}  // namespace planish::pim
