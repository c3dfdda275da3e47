#pragma once

#include <span>

#include "backends/pim/hardware.h"
#include "backends/pim/simulator/commands.h"

namespace planish::pim {

/// Gives each command the first cycle that the timing table allows. Reads and writes keep their order, and rows are
/// opened for them as soon as they are in the queue. The first refresh is due at `first_refresh`.
Trace schedule_commands(const Hardware& device, std::span<const Request> requests, int64_t first_refresh);

}  // namespace planish::pim
