#pragma once

#include "compiler/program.h"

namespace planish {

/// Cuts the launches into runs on one stream, and has each wait for the others' reads and writes of its buffers.
std::vector<Segment> schedule(const Program& program);

}  // namespace planish
