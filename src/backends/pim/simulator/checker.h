#pragma once

#include <optional>

#include "backends/pim/hardware.h"
#include "backends/pim/simulator/commands.h"

namespace planish::pim {

/// The first rule that the trace breaks, such as "tRP". It shares no logic with the controller: it follows the mode
/// and every bank from the commands alone, and holds each command against a table of least distances.
std::optional<std::string> first_violation(const Hardware& device, const Trace& trace);

}  // namespace planish::pim
